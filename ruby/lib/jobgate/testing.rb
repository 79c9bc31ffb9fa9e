# frozen_string_literal: true

require 'jobgate'
require_relative 'testing/fleet'

module Jobgate
  # Help for an application's tests. Include it in a test class, or in RSpec's configuration.
  module Testing
    private_constant :Fleet

    # What the rules make of a job with these arguments, as a hash. It calls each of the rule's functions, and needs no
    # Redis. `worker` is a job's class, or a name such as "NewsMailer#digest".
    ruby2_keywords def jobgate_preview(worker, *args)
      Preview.of(Testing.send(:job, worker.to_s, args), with_limits: true) ||
      raise(UnknownName, "#{worker} has no rule")
    end

    # For Minitest. It compares those fields of `jobgate_preview` that `expected` has.
    ruby2_keywords def assert_jobgate(expected, worker, *args)
      assert_equal expected, jobgate_preview(worker, *args).slice(*expected.keys)
    end

    # Runs the block with a real gate and real queues, in a redis-server of their own that ends with the block.
    def with_jobgate(&) = Fleet.open(&)

    # Inside `with_jobgate`, runs jobs on this thread until none is left, and returns how many ran. It raises if jobs
    # stay parked for `wait` seconds.
    def drain_jobgate(wait: 5)
      (Fleet.current || raise(Error, 'drain_jobgate works only inside with_jobgate')).drain(wait)
    end

    class << self
      private

      def job(name, args)
        class_name, action = name.split('#', 2)
        klass = Object.const_get(class_name)
        return wrapped(mail(klass, action, args)) if defined?(ActionMailer::Base) && klass < ActionMailer::Base
        return wrapped(klass.new(*args)) if defined?(ActiveJob::Base) && klass < ActiveJob::Base

        { 'class' => name, 'args' => args }
      end

      def wrapped(active_job) = { 'class' => Payload::WRAPPERS.first, 'args' => [active_job.serialize] }

      def mail(mailer, action, args)
        raise InvalidSetting, "name the mailer's method too, as in \"#{mailer}#welcome\"" unless action

        params = args.last[:params] if args.last.is_a?(Hash) && args.last.keys == [:params]
        mailer.delivery_job.new(mailer.name, action, 'deliver_now', params:, args: params ? args[0...-1] : args)
      end
    end
  end
end
