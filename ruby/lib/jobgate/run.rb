# frozen_string_literal: true

module Jobgate
  # The job that this fiber is running under the gate, as it bears on what the fiber pushes.
  class Run
    def self.current = Thread.current[:jobgate_run]

    def self.pushing(jobs, &) = current ? current.pushing(jobs, &) : yield(jobs)

    def initialize(job, worker, lease, rule)
      @jid = job['jid']
      @worker = worker
      @identity = Payload.identity(job)
      @lease = lease
      @rule = rule
    end

    def during
      outer = Run.current
      Thread.current[:jobgate_run] = self
      yield
    ensure
      Thread.current[:jobgate_run] = outer
    end

    # Yields the jobs that are to be pushed. `retry_job` and an interrupted IterableJob push the running job
    # itself, and a back-off brings it back too. Of those two ways, only the one that was taken first counts.
    # An ordered job always comes back through the gate, which keeps its place.
    def pushing(jobs)
      itself, others = jobs.each { |job| name_parent(job) }.partition { |job| Payload.identity(job) == @identity }
      return yield(jobs) if itself.empty?

      @lease.report_failure if failure?(itself)
      return yield(others) if backing_off?

      yield(jobs)
      @lease.send(:forgo_back_offs)
    end

    # ActiveJob has handled an exception of the job with this id.
    def note_failure_of(identity)
      @lease.report_failure if identity == @identity
    end

    # Backs off if the rule says so for this exception of the job with this id, and returns whether it did.
    def back_off_for(error, identity) = identity == @identity && @rule&.back_offs&.apply(error, @lease)

    def backing_off_on_errors
      yield
    rescue StandardError => e
      raise unless back_off_for(e, @identity)
    end

    def backing_off? = @lease.send(:backing_off?)

    private

    def name_parent(job)
      job[Payload::PARENT] ||= @jid if Payload.worker(job) == @worker
    end

    def failure?(copies) = @lease.send(:ordered?) || copies.any? { |job| Payload.retried?(job) }
  end
end
