# frozen_string_literal: true

module Jobgate
  # The server layer. It is first in Sidekiq's chain, so that other middleware sees only the jobs that start.
  # But a function of the job may read what that middleware sets, so such a job is admitted at the chain's end.
  class Server
    # For Sidekiq's chains, which make their middleware anew for each job.
    module Chain
      def retrieve
        all = super
        all.each { |middleware| middleware.chain = all if middleware.is_a?(Server) }
      end
    end

    # The middleware of this one job, to whose end the layer can add a step.
    attr_writer :chain

    def call(instance, job, queue, &)
      return rehearse(job, &) if Setup.testing?

      arrivals = arrivals(instance, job, queue)
      Payload.mend_time(job)
      arrivals.empty? ? yield : admit(arrivals, &)
    end

    private

    def rehearse(job)
      Preview.check(job)
      yield
    end

    # Only a mail can have more than one. Sidekiq has loaded only an ActiveJob's wrapper, and the rule is in the class.
    def arrivals(instance, job, queue)
      names = Payload.names(job)
      names.each { |name| Rules.load_class(name) } if Payload.active_job?(job)
      gate = gate_for(names)
      return [] unless gate

      route = gate.route(names, job.key?(Payload::STAMP) && Payload.worker(job))
      route.map { |name| Arrival.new(gate, name, job, complete(job, instance, queue)) }
    end

    def admit(arrivals, &job)
      arrival = arrivals.shift
      return arrival.admit_without_functions { admit(arrivals) { job.call } } unless arrivals.empty?

      rule = arrival.rule
      return arrival.admit(&job) unless rule && (rule.per_job? || rule.back_offs)

      @chain << ->(*, &perform) { last_step(arrival, perform) }
      rule.per_job? ? arrival.through_middleware(&job) : arrival.admit(&job)
    end

    # A back-off is taken here, so that no middleware reports its exception as a failure.
    def last_step(arrival, perform)
      return Run.current.backing_off_on_errors(&perform) unless arrival.rule.per_job?
      return ActiveJobGate.expecting(arrival, &perform) if arrival.active_job?

      arrival.admit_last { |error| error ? raise(error) : Run.current.backing_off_on_errors(&perform) }
    end

    # A job that may have a rule is held until its gate has started. An exception would use up a retry.
    def gate_for(names)
      Host.current.gate(names)
    rescue Unavailable
      return unless names.any? { |name| Rules[name] } || Setup.config.rules_file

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
