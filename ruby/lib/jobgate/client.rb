# frozen_string_literal: true

module Jobgate
  # The client layer, prepended to Sidekiq::Client. It takes the place of the push that follows the
  # middleware chain: middleware could stop that push only by making `perform_async` return nil.
  module Client
    # Sidekiq removes a retry or a scheduled job from its set and then pushes it, so an exception from the
    # gate would lose it. Such a job goes straight to its queue, and a consumer limits it.
    def push(item)
      if item.is_a?(Hash)
        Setup.testing? ? Preview.check(item) : (item = returning(item) if item.key?('created_at'))
      end
      Refusals.alone { super(item) }
    end

    ruby2_keywords def push_bulk(items, *)
      if Setup.testing? && items.is_a?(Hash) && items['args'].is_a?(Array)
        items['args'].each { |args| Preview.check(items.merge('args' => args)) }
      end
      Refusals.together { super }
    end

    private

    # A job that has been on its queue before, as an interrupted IterableJob has, follows its own earlier run.
    def returning(job)
      job.merge(Payload::STAMP => true).tap { |copy| copy[Payload::PARENT] = job['jid'] if job.key?('enqueued_at') }
    end

    def raw_push(payloads)
      return super if Setup.testing?

      Run.pushing(payloads) do |jobs|
        plain, fresh = jobs.partition { |job| job.delete(Payload::STAMP) || Payload.retried?(job) }
        Refusals.together { |refusals| Enqueuing.new(redis_pool, plain, refusals).run(fresh) { super(plain) } }
      end
      true
    end

    # One push of Sidekiq's. It sorts out which jobs the gate takes.
    class Enqueuing
      def initialize(pool, plain, refusals)
        @pool = pool
        @plain = plain
        @refusals = refusals
      end

      # Yields if any jobs are left for Sidekiq to push.
      def run(jobs)
        jobs.group_by { |job| Payload.names(job) }.each { |names, alike| offer(names, alike) }
        yield unless @plain.empty?
      end

      private

      def offer(names, jobs)
        gate, worker = gate_for(names)
        return @plain.concat(jobs) unless gate

        later, jobs = jobs.partition { |job| job.key?('at') && !gate.keeps_scheduled?(worker) }
        @plain.concat(later)
        enqueue(gate, worker, jobs) unless jobs.empty?
      end

      def enqueue(gate, worker, jobs)
        jobs.zip(gate.enqueue(worker, jobs)) do |job, (outcome, detail, key, cause)|
          Events.outcome(outcome, detail, worker:, jid: job['jid'], queue: job['queue'], key:)
          note(job, outcome, detail, cause)
        end
      rescue InvalidJob => e
        jobs.each { |job| note(job, 'InvalidJob', e.message, nil) }
      end

      # While the state Redis is away, jobs go to Sidekiq's queue, where consumers hold them.
      def gate_for(names)
        gate = Host.current.gate(names)
        worker = gate.route(names).first
        [gate, worker] if worker && gate.queue?(@pool)
      rescue Unavailable
        nil
      end

      # Sidekiq returns the job's `jid` to its caller.
      def note(job, outcome, detail, cause)
        case outcome
        when 'taken', 'parked' then nil
        when 'dropped' then job['jid'] = nil
        when 'duplicate' then job['jid'] = detail
        when 'Unavailable' then @plain << job
        else @refusals.add(job, outcome, detail, cause)
        end
      end
    end
  end
end
