# frozen_string_literal: true

module Jobgate
  # A job that a consumer has fetched, on its way through the gate.
  class Arrival
    # The rule that this process has for it, in Ruby.
    attr_reader :rule

    # Middleware may change `job` before the gate has decided, so what would be parked is kept from now.
    def initialize(gate, worker, job, complete)
      @gate = gate
      @job = job
      @worker = worker
      @rule = Rules[worker]
      @stamped = job.key?(Payload::STAMP) && worker == Payload.worker(job)
      @json = text_of(Payload.named(complete, worker))
      @names = [job['jid'].to_s, worker, complete['queue'].to_s]
    end

    # Yields if the job may start now. Otherwise the gate has dealt with it.
    def admit(&) = claim([], &)

    # The same, for a mail that has yet to be admitted under another name.
    def admit_without_functions(&) = claim(nil, &)

    # Yields to other middleware, at whose end `admit_last` is called. If that middleware stops a ready job,
    # the job must still give up its slots, and the failure of a void copy must not be retried.
    def through_middleware(&)
      @fiber = Fiber.current
      result = catch(self, &)
    rescue *Rule::FAULTS => e
      raise unless slots_unused?

      claim(nil) { raise e }
    else
      claim(nil) { nil } if slots_unused?
      result
    end

    # As `admit`, for a rule with functions of the job. If one has failed, it yields the exception, to be raised
    # where `perform` would. A job that is not over leaves by `throw`, so no middleware takes it for a success.
    def admit_last
      answers = @rule.answers { Payload.named(@job, @worker) }
      error = answers.filter_map(&:exception).first
      over = false
      result = claim(error ? nil : answers.map(&:to_native)) { yield(error).tap { over = !Run.current.backing_off? } }
      over || !@fiber.equal?(Fiber.current) ? result : throw(self)
    end

    def active_job? = Payload.active_job?(@job)

    def of?(identity) = Payload.identity(@job) == identity

    private

    def slots_unused? = @stamped && !@claimed

    def claim(facts, &job)
      @claimed = true
      @gate.claim(@json, facts, @names) { |lease| Run.new(@job, @worker, lease, @rule).during { job.call } }
    end

    # Ruby reads some JSON that it will not write. Such a job can still run, or be set aside.
    def text_of(job)
      Sidekiq.dump_json(job)
    rescue JSON::JSONError
      job.inspect
    end
  end
end
