# frozen_string_literal: true

module Jobgate
  # A job that a consumer has fetched, on its way through the gate.
  class Arrival
    # Middleware may change `job` before the gate has decided, so what would be parked is kept from now.
    def initialize(gate, job, complete)
      @gate = gate
      @job = job
      @worker = Payload.worker(job)
      @stamped = job.key?(Payload::STAMP)
      @json = text_of(complete)
      @names = [job['jid'].to_s, @worker, complete['queue'].to_s]
    end

    # Yields if the job may start now. Otherwise the gate has dealt with it.
    def admit(&) = claim([], &)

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
      answers = @gate.answers_for(@worker) { @job }
      error = answers.filter_map(&:exception).first
      over = false
      result = claim(error ? nil : answers.map(&:to_native)) { yield(error).tap { over = !Run.current.backing_off? } }
      over || !@fiber.equal?(Fiber.current) ? result : throw(self)
    end

    def of?(identity) = Payload.identity(@job) == identity

    private

    def slots_unused? = @stamped && !@claimed

    def claim(facts, &job)
      @claimed = true
      @gate.claim(@json, facts, @names) { Run.new(@job, Jobgate.lease).during { job.call } }
    end

    # Ruby reads some JSON that it will not write. Such a job can still run, or be set aside.
    def text_of(job)
      Sidekiq.dump_json(job)
    rescue JSON::JSONError
      job.inspect
    end
  end
end
