# frozen_string_literal: true

module Jobgate
  # A running job's hold on its slots, from Jobgate.lease. Outside a job, or in one that needs no slots, it is
  # never lost, and cannot back off.
  class Lease
    # A permit cannot back off, so its lease passes that on to the lease of the `job` around it.
    def initialize(permit, job = nil)
      @permit = permit
      @job = job
      @back_offs_asked = []
    end

    # Whether a whole lease has passed without a renewal, so that another job may have the slots.
    def lost? = @permit&.lost? || false

    # For how many seconds the job was parked before this run.
    def parked_for = @permit&.parked_for || 0.0

    # How often the job has backed off before this run.
    def back_offs = @permit&.back_offs || 0

    # Says what the job really cost. Its rates are charged the difference when it ends.
    def report_cost(cost)
      unless cost.is_a?(Numeric) && cost.between?(0, 0xffff_ffff)
        raise InvalidSetting, 'invalid cost: it must be a number from 0 to 4294967295'
      end

      @permit&.report_cost(cost.ceil)
    end

    # Asks to run the job again. When it returns or fails, its key is stopped for this many seconds, or its
    # worker if it has no key, and the job goes to the front of its lane. That uses none of its retries.
    def back_off(seconds) = @job ? @job.back_off(seconds) : ask_to_back_off(seconds, false)

    # As `back_off`, but it stops the whole worker even if the job has a key.
    def back_off_worker(seconds) = @job ? @job.back_off_worker(seconds) : ask_to_back_off(seconds, true)

    private

    def ask_to_back_off(seconds, whole_worker)
      millis = TimeSpan.millis('back-off', seconds)
      return if Setup.testing?
      raise InvalidSetting, 'invalid back-off: only a running job that has a rule can back off' unless @permit

      @back_offs_asked << [millis, whole_worker]
      nil
    end

    def backing_off? = @back_offs_asked.any?

    # The job has already been queued again, so a back-off would run it twice.
    def forgo_back_offs = @queued_again = true

    # Runs the job as the holder of this lease. The gate calls it.
    def during(&)
      outer = Thread.current[:jobgate_lease]
      Thread.current[:jobgate_lease] = self
      backing_off(&)
    ensure
      Thread.current[:jobgate_lease] = outer
      @permit = nil
    end

    # The gate hears of a back-off only here. A job that Sidekiq::Shutdown ends is already back in its queue.
    def backing_off
      result = yield
    rescue StandardError => e
      raise if @back_offs_asked.empty? || shutdown?(e)

      pass_on_back_offs
    else
      pass_on_back_offs
      result
    end

    def pass_on_back_offs
      @back_offs_asked.each { |asked| @permit.back_off(*asked) } unless @queued_again
    end

    def shutdown?(error) = error.is_a?(Sidekiq::Shutdown) || (error && shutdown?(error.cause))
  end
end
