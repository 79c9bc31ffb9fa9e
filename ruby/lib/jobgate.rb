# frozen_string_literal: true

require 'json'
require 'sidekiq'
require 'time'

require_relative 'jobgate/errors'
require 'jobgate/native'

require_relative 'jobgate/active_job_gate'
require_relative 'jobgate/arrival'
require_relative 'jobgate/back_offs'
require_relative 'jobgate/background'
require_relative 'jobgate/client'
require_relative 'jobgate/config'
require_relative 'jobgate/controls'
require_relative 'jobgate/events'
require_relative 'jobgate/gate'
require_relative 'jobgate/host'
require_relative 'jobgate/job'
require_relative 'jobgate/lease'
require_relative 'jobgate/listener'
require_relative 'jobgate/metrics'
require_relative 'jobgate/payload'
require_relative 'jobgate/preview'
require_relative 'jobgate/program'
require_relative 'jobgate/redis_url'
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
  private_constant :ActiveJobGate, :Arrival, :BackOffs, :Background, :Client, :Controls, :Events, :Gate, :Host,
                   :Listener, :Native, :Payload, :Preview, :Program, :RedisUrl, :Refusals, :Relay, :Rule, :Rules, :Run,
                   :Server, :Settings, :Setup, :SidekiqRedis, :TimeSpan

  class << self
    # Yields the Config. The gate connects on first use.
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
      Controls.flag(:defer, worker, allow: allow.to_s, lasts: lasts && TimeSpan.millis(:lasts, lasts))
    end

    def undefer(worker) = Controls.flag(:undefer, worker)

    # Lets a deferred worker back in, in steps, over this many seconds.
    def ramp(worker, over:) = Controls.flag(:ramp, worker, over: TimeSpan.millis(:over, over))

    # Discards a worker's new jobs, or stops doing so.
    def drop_new_jobs(worker, drop: true) = Controls.flag(:drop_new_jobs, worker, drop:)

    # The whole fleet, as `jobgate status --json` gives it.
    def status = Controls.call(:fleet_status, '')

    # Runs a command of the `jobgate` program, and returns what it prints: parsed, if `json` is true. Each keyword is
    # one of its flags. It raises if the command fails, as one that asks first does without `yes: true`.
    def command(command, *words, **options)
      return if Setup.testing?

      Controls.gate_for(words.first.to_s)
      by, reason = Controls.operator
      output = Program.run([command, *words], { by:, reason: }.merge(options))
      options[:json] ? JSON.parse(output) : output
    end

    # Puts who is acting, and why, on the record of the changes that the block makes.
    def acting_as(who, why = nil, &) = Controls.acting_as(who, why, &)

    # Runs the block under a worker's limits and rates, as if it were a job with these arguments, and returns
    # its value. It raises NoPermit if there is no room within `wait` seconds.
    def permit(worker, *args, wait: 0, &block)
      raise ArgumentError, 'Jobgate.permit needs a block' unless block

      millis = TimeSpan.millis(:wait, wait)
      Setup.testing? ? yield : Controls.gate_for(worker.to_s).permit(worker.to_s, args, millis, &block)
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

defined?(Rails::Railtie) ? require_relative('jobgate/railtie') : Jobgate.configure { nil }
