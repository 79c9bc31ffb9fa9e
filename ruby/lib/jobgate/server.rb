# frozen_string_literal: true

module Jobgate
  # The server layer. It is first in Sidekiq's chain, so other middleware sees only the jobs that start.
  class Server
    def call(instance, job, queue, &)
      return yield if Setup.testing?

      Payload.load_class(job)
      worker = Payload.worker(job)
      gate = gate_for(worker)
      return yield unless gate && (job.key?(Payload::STAMP) || gate.gated?(worker))

      gate.perform(worker, complete(job, instance, queue), &)
    end

    private

    # A job that may have a rule is held until its gate has started. An exception would use up a retry.
    def gate_for(worker)
      Host.current.gate(worker)
    rescue Unavailable
      return unless Rules.all.key?(worker) || Setup.config.rules_file

      sleep(1)
      retry
    end

    # Another program's job may lack these. The gate's defaults would change its queue or its retries.
    def complete(job, instance, queue)
      return job if job['queue'] && !job['retry'].nil?

      { 'queue' => queue, 'retry' => instance.class.get_sidekiq_options['retry'] }
        .merge(job) { |_, default, given| given.nil? ? default : given }
    end
  end
end
