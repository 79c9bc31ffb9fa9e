# frozen_string_literal: true

module Jobgate
  # A running job's hold on its slots, from Jobgate.lease. Outside a job, or in one that needs no slots, it is
  # never lost, and cannot back off.
  class Lease
    # How Sidekiq ends an IterableJob that it will continue. That is no failure.
    INTERRUPTIONS = %w[Sidekiq::Job::Interrupted Sidekiq::JobRetry::Skip].freeze
    private_constant :INTERRUPTIONS

    # A permit cannot back off, so its lease passes that on to the lease of the `job` around it. A job has
    # `names`, which are its id, its worker and its queue.
    def initialize(permit, job = nil, names = nil)
      @permit = permit
      @job = job
      @names = names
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

    # As `back_off`, but it stops the job's further key of this name.
    def back_off_per(name, seconds)
      @job ? @job.back_off_per(name, seconds) : ask_to_back_off(seconds, false, name.to_s)
    end

    # Says that the job has failed, although it raises nothing. That counts towards a breaker, and an ordered rule
    # tries the job again.
    def report_failure
      @job ? @job.report_failure : @failed = true
      nil
    end

    private

    def ask_to_back_off(seconds, whole_worker, per = nil)
      millis = TimeSpan.millis('back-off', seconds)
      return if Setup.testing?
      raise InvalidSetting, 'invalid back-off: only a running job that has a rule can back off' unless @permit

      @permit.check_further_key(per) if per
      @back_offs_asked << [millis, whole_worker, per]
      nil
    end

    def ordered? = @permit&.ordered? || false

    # Whether the gate will run the job again.
    def backing_off? = @back_offs_asked.any? || (@failed && ordered?) || false

    # The job has already been queued again, so a back-off would run it twice.
    def forgo_back_offs = @queued_again = true

    # Runs the job as the holder of this lease. The gate calls it.
    def during(&)
      outer = Thread.current[:jobgate_lease]
      Thread.current[:jobgate_lease] = self
      publish('resumed', parked_for:) if @permit.parked_for.positive?
      backing_off(&)
    ensure
      Thread.current[:jobgate_lease] = outer
      @permit = nil
    end

    # The gate hears of a back-off or a failure only here.
    def backing_off
      result = yield
      pass_on
      result
    rescue Exception => e # rubocop:disable Lint/RescueException -- Sidekiq would retry any of them.
      shutdown?(e) ? keep_place : note_failure(e)
      raise if shutdown?(e) || !backing_off?
    end

    # Sidekiq has put the job back in its queue, behind those that must not pass an ordered one.
    def keep_place = ordered? && @permit.report_failure

    def note_failure(error)
      is_failure = !INTERRUPTIONS.include?(error.class.name)
      @failed ||= is_failure || ordered?
      pass_on
      return unless is_failure && ordered? && @back_offs_asked.empty?

      Setup.report(error, 'An ordered job failed, and its key waits for it')
    end

    def pass_on
      @permit.report_failure if @failed
      return if @queued_again || @back_offs_asked.empty?

      @back_offs_asked.each { |asked| @permit.back_off(*asked) }
      publish('backed_off', wait: @back_offs_asked.last.first / 1000.0)
    end

    def publish(event, **details)
      jid, worker, queue = @names
      Events.publish(event, { worker:, jid:, queue:, key: @permit.key, **details }) if @names
    end

    # Sidekiq::Shutdown is a SignalException.
    def shutdown?(error)
      error.is_a?(SignalException) || error.is_a?(SystemExit) || (error && shutdown?(error.cause))
    end
  end
end
