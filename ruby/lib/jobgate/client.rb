# frozen_string_literal: true

module Jobgate
  # The client layer, prepended to Sidekiq::Client. It takes the place of the push that follows the
  # middleware chain: middleware could stop that push only by making `perform_async` return nil.
  module Client
    # Sidekiq removes a retry or a scheduled job from its set and then pushes it, so an exception from the
    # gate would lose it. Such a job goes straight to its queue, and a consumer limits it.
    def push(item)
      returning = item.is_a?(Hash) && item.key?('created_at') && !Setup.testing?
      super(returning ? item.merge(Payload::STAMP => true) : item)
    end

    private

    def raw_push(payloads)
      return super if Setup.testing?

      plain, fresh = payloads.partition { |job| job.delete(Payload::STAMP) || job.key?('at') }
      Enqueuing.new(redis_pool, plain).run(fresh) { super(plain) }
      true
    end

    # One push of Sidekiq's. It sorts out which jobs the gate takes.
    class Enqueuing
      def initialize(pool, plain)
        @pool = pool
        @plain = plain
        @failed = []
      end

      # Yields if any jobs are left for Sidekiq to push, and then raises if the gate refused any.
      def run(jobs)
        jobs.group_by { |job| Payload.worker(job) }.each { |worker, of_worker| offer(worker, of_worker) }
        yield unless @plain.empty?
        return if @failed.empty?

        _, error, message, cause = @failed.first
        raise Jobgate.const_get(error).new(message, jobs: @failed.map(&:first)), cause:
      end

      private

      def offer(worker, jobs)
        gate = gate_for(worker)
        return @plain.concat(jobs) unless gate

        jobs.zip(gate.enqueue(worker, jobs)) { |job, result| note(job, *result) }
      rescue InvalidJob => e
        jobs.each { |job| note(job, 'InvalidJob', e.message, nil) }
      end

      # While the state Redis is away, jobs go to Sidekiq's queue, where consumers hold them.
      def gate_for(worker)
        gate = Host.current.gate(worker)
        gate if gate.gated?(worker) && gate.queue?(@pool)
      rescue Unavailable
        nil
      end

      # Sidekiq returns the job's `jid` to its caller.
      def note(job, outcome, detail, cause)
        case outcome
        when 'taken' then nil
        when 'dropped' then job['jid'] = nil
        when 'duplicate' then job['jid'] = detail
        when 'Unavailable' then @plain << job
        else @failed << [job, outcome, detail, cause]
        end
      end
    end
  end
end
