# frozen_string_literal: true

# The application that the tests and their Sidekiq processes share.

require 'jobgate'

Redis.silence_deprecations = true if defined?(Redis.silence_deprecations)
# Sidekiq 6.4.1's `perform_inline` calls this method of ActiveSupport's, and does not load it.
String.define_method(:constantize) { Object.const_get(self) } if Sidekiq::VERSION == '6.4.1'

# What jobs did, and what the tests tell them, in Sidekiq's Redis.
module Board
  def self.call(*command) = Sidekiq.redis { |redis| redis.call(*command) }
  def self.note(list, value) = call('RPUSH', "test:#{list}", JSON.generate([value]))
  def self.[](list) = call('LRANGE', "test:#{list}", 0, -1).map { |json| JSON.parse(json).first }
end

# Notes that it ran. Its first argument may tell it to hold its slot, to spin or to fail.
class Plain
  include Sidekiq::Job

  def perform(what = nil, *)
    Board.note(:started, jid)
    case what
    when 'hold' then sleep(0.01) while Board[:go].empty?
    when 'spin' then spin(1.5)
    when 'fail' then raise 'the first run fails' if Board[:started].count(jid) == 1
    end
    Board.note(:ended, jid)
  end

  private

  def spin(seconds)
    ends = Time.now + seconds
    nil while Time.now < ends
    Board.note(:lost, Jobgate.lease.lost?)
  end
end

class Single < Plain
  include Jobgate::Job
  jobgate limit: 1
end

class Recovered < Single
  jobgate recover: 3
end

class Polite < Plain
  include Jobgate::Job
  jobgate key: ->(key) { key }, key_limit: 1
end

class Ordered < Plain
  include Jobgate::Job
  jobgate key: '{1|all}', ordered: true
end

class Tenant < Plain
  include Jobgate::Job
  jobgate key: ->(_, tenant) { "tenant/#{tenant.fetch('id')}" },
          key_limit: ->(_, tenant) { Integer(Board["cap:#{tenant['id']}"].last) }
end

if Sidekiq.server?
  Jobgate.configure do |gate|
    gate.url = ENV.fetch('JOBGATE_URL')
    gate.prefix = ENV.fetch('TEST_PREFIX')
    gate.lease = Float(ENV.fetch('TEST_LEASE'))
    health = { health: -> { Board[:health].last.to_sym }, health_every: 0.2, health_floor: 2 }
    gate.rule('Backfill', limit: 20, **health) if ENV.key?('TEST_HEALTH')
  end
  Sidekiq.configure_server do |config|
    %i[startup quiet].each { |event| config.on(event) { Board.note(event, Process.pid) } }
  end
end
