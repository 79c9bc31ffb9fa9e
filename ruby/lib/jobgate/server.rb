# frozen_string_literal: true

module Jobgate
  # The server layer. It is first in Sidekiq's chain, so that other middleware sees only the jobs that start.
  # But a function of the job may read what that middleware sets, so such a job is admitted at the chain's end.
  class Server
    # For Sidekiq's chains, which make their middleware anew for each job. What is added later cannot get behind it.
    module Chain
      def retrieve
        all = super
        server = all.find { |middleware| middleware.is_a?(Server) }
        server ? all << server.method(:call_last) : all
      end
    end

    def call(instance, job, queue, &)
      return yield if Setup.testing?

      Payload.load_class(job)
      worker = Payload.worker(job)
      gate = gate_for(worker)
      return yield unless gate && (job.key?(Payload::STAMP) || gate.gated?(worker))

      admit(Arrival.new(gate, job, complete(job, instance, queue)), Rules.all[worker], &)
    end

    def call_last(_instance, job, _queue, &)
      return yield unless @arrival
      return ActiveJobGate.expecting(@arrival, &) if Payload.active_job?(job)

      @arrival.admit_last { |error| error ? raise(error) : yield }
    end

    private

    def admit(arrival, rule, &)
      return arrival.admit(&) unless rule&.per_job?

      @arrival = arrival
      arrival.through_middleware(&)
    end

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
