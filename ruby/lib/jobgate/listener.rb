# frozen_string_literal: true

require 'timeout'

module Jobgate
  # Does for the gate what only Ruby's threads can: it logs warnings and calls limit functions.
  class Listener
    # The most functions that run at once, each on its own thread.
    THREADS = 32

    # The gate stops waiting for a function after this many seconds.
    FUNCTION_TIMEOUT = 10

    def initialize(host, native)
      @host = host
      @native = native
      @running = SizedQueue.new(THREADS)
    end

    def start = Background.repeat { listen }

    private

    def listen
      event = @host.await(@native.next_event)
      event.is_a?(String) ? Sidekiq.logger.warn("jobgate: #{event}") : answer_in_thread(event)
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
        Rules.all.fetch(name).answer(function.to_sym) { Payload.arguments(Sidekiq.load_json(json)) }
      end
      answer.error ? question.refuse(answer.failure) : question.answer(answer.text)
    rescue Timeout::Error
      question.refuse("no answer within #{FUNCTION_TIMEOUT} s")
    end

    # Rails takes back the thread's database connections when its executor ends.
    def in_application(&)
      executor = Rails.application&.executor if defined?(Rails.application)
      Timeout.timeout(FUNCTION_TIMEOUT) { executor ? executor.wrap(&) : yield }
    end
  end
end
