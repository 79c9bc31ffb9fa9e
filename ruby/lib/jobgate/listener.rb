# frozen_string_literal: true

require 'timeout'

module Jobgate
  # Does for the gate what only Ruby's threads can: it logs warnings, publishes events, and calls limit functions.
  class Listener
    # The most functions that run at once, each on its own thread.
    THREADS = 32

    # The gate stops waiting for a function after this many seconds.
    FUNCTION_TIMEOUT = 10

    # Sidekiq's error handlers hear of each function's failures once in this many seconds.
    REPORT_EVERY = 60

    def initialize(host, native)
      @host = host
      @native = native
      @running = SizedQueue.new(THREADS)
      @reported = {}
    end

    def start = Background.repeat { listen }

    private

    def listen
      case (event = @host.await(@native.next_event))
      when String then Sidekiq.logger.warn("jobgate: #{event}")
      when Hash then publish_set_aside(*event.values_at('worker', 'job', 'key', 'reason'))
      else answer_in_thread(event)
      end
    end

    # A slow subscriber must not hold up the limit functions.
    def publish_set_aside(worker, jid, key, reason)
      @set_aside ||= Queue.new.tap do |all|
        Background.repeat { all.pop.then { |payload| in_application { Events.publish('set_aside', payload) } } }
      end
      @set_aside << { worker:, jid:, key:, reason: }
    end

    def answer_in_thread(question)
      Thread.new do
        @running.push(question)
        begin
          answer(question)
        ensure
          @running.pop
        end
      end
    end

    def answer(question)
      name, function, json = question.subject
      return unless name

      answer = in_application do
        Rules[name]&.answer(function.to_sym) { Payload.arguments(Sidekiq.load_json(json)) }
      end
      pass_on(question, name, answer)
    rescue Timeout::Error
      question.refuse("no answer within #{FUNCTION_TIMEOUT} s")
    end

    def pass_on(question, name, answer)
      return question.refuse('its class has no rule any more') unless answer
      return question.answer(answer.text) unless answer.error

      question.refuse(answer.failure)
      report(name, answer)
    end

    # Jobs may be parked for as long as the function fails, so it is more than a line in the log.
    def report(name, answer)
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      return if @reported[[name, answer.function]]&.>(now - REPORT_EVERY)

      @reported[[name, answer.function]] = now
      error = Error.new("the #{answer.function} function of #{name} failed: #{answer.failure}")
      error.set_backtrace(answer.error.backtrace)
      Setup.report(error, 'A function of a rule failed')
    end

    # Rails takes back the thread's database connections when its executor ends.
    def in_application(&work)
      executor = Rails.application&.executor if defined?(Rails.application)
      Timeout.timeout(FUNCTION_TIMEOUT) { executor ? executor.wrap(&work) : work.call }
    end
  end
end
