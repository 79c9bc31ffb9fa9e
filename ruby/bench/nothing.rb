# frozen_string_literal: true

# The application of ruby/bench/throughput. It prints the seconds from its start to its last job.

# Otherwise Sidekiq 6.4 prints a warning for each fetch.
Redis.silence_deprecations = true if defined?(Redis.silence_deprecations)

# A job that only counts itself.
class Nothing
  include Sidekiq::Job

  JOBS = Integer(ENV.fetch('JOBS'))
  DONE = Queue.new

  class << self
    attr_accessor :began
  end

  def perform(_tenant)
    puts Time.now - Nothing.began if (DONE << true).size == JOBS
  end
end

unless ENV.fetch('CASE') == 'Sidekiq alone'
  require 'jobgate'
  Jobgate.configure do |gate|
    gate.url = ENV.fetch('JOBGATE_URL')
    gate.prefix = SecureRandom.hex(4)
  end
  Nothing.include(Jobgate::Job)
  # Neither limit is reached, so what is measured is the cost of asking.
  case ENV.fetch('CASE')
  when 'a limit' then Nothing.jobgate(limit: 50)
  when 'a limit for each key' then Nothing.jobgate(key: ->(tenant) { "tenant/#{tenant}" }, key_limit: ->(_) { 50 })
  end
end

Sidekiq.configure_server do |config|
  # Two lines of log for each job would slow every case alike, and so flatter the ratio.
  config.logger = Sidekiq::Logger.new($stderr, level: :warn)
  config.on(:startup) { Nothing.began = Time.now }
end
