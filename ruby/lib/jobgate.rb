# frozen_string_literal: true

require 'json'
require 'sidekiq'

require_relative 'jobgate/errors'
require 'jobgate/native'

require_relative 'jobgate/active_job_gate'
require_relative 'jobgate/arrival'
require_relative 'jobgate/background'
require_relative 'jobgate/client'
require_relative 'jobgate/config'
require_relative 'jobgate/gate'
require_relative 'jobgate/host'
require_relative 'jobgate/job'
require_relative 'jobgate/lease'
require_relative 'jobgate/listener'
require_relative 'jobgate/payload'
require_relative 'jobgate/refusals'
require_relative 'jobgate/relay'
require_relative 'jobgate/rule'
require_relative 'jobgate/rules'
require_relative 'jobgate/run'
require_relative 'jobgate/scope'
require_relative 'jobgate/server'
require_relative 'jobgate/settings'
require_relative 'jobgate/setup'
require_relative 'jobgate/sidekiq_redis'
require_relative 'jobgate/time_span'

# Fleet-wide limits, rates, pauses and defer flags for Sidekiq's jobs. docs/ruby.md is the manual.
module Jobgate
  private_constant :ActiveJobGate, :Arrival, :Background, :Client, :Gate, :Host, :Listener, :Native, :Payload,
                   :Refusals, :Relay, :Rule, :Rules, :Run, :Server, :Settings, :Setup, :SidekiqRedis, :TimeSpan

  class << self
    # Yields the Config, and installs both layers and the resume loop. It connects on first use.
    def configure
      config = Setup.config.dup
      yield config
      Setup.install(config.freeze)
      nil
    end

    # A worker or a group, to control or inspect.
    def scope(name) = Scope.new(name)

    # Defers a worker's jobs, but for a percentage of its limit. The worker needs no rule.
    def defer(worker, allow: 0, lasts: nil)
      Host.control(:defer, worker, allow: allow.to_s, lasts: lasts && TimeSpan.millis(:lasts, lasts))
    end

    def undefer(worker) = Host.control(:undefer, worker)

    # Lets a deferred worker back in, in steps, over this many seconds.
    def ramp(worker, over:) = Host.control(:ramp, worker, over: TimeSpan.millis(:over, over))

    # Discards a worker's new jobs, or stops doing so.
    def drop_new_jobs(worker, drop: true) = Host.control(:drop_new_jobs, worker, drop:)

    # The whole fleet, as `jobgate status --json` gives it.
    def status = Host.control(:fleet_status, '')

    # Runs the block under a worker's limits and rates, as if it were a job with these arguments, and returns
    # its value. It raises NoPermit if there is no room within `wait` seconds.
    def permit(worker, *args, wait: 0, &block)
      raise ArgumentError, 'Jobgate.permit needs a block' unless block

      millis = TimeSpan.millis(:wait, wait)
      Setup.testing? ? yield : Host.current.gate(worker.to_s).permit(worker.to_s, args, millis, &block)
    end

    # The Lease of the job that this thread is running.
    def lease = Thread.current[:jobgate_lease] || Lease.new(nil)

    # Waits until Redis has all that this process owes it. It is called at exit, which `exit!` skips.
    def shutdown
      Host.existing&.shutdown
      nil
    end
  end
end
