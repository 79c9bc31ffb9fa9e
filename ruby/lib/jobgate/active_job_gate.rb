# frozen_string_literal: true

module Jobgate
  # Admits an ActiveJob whose rule has functions of the job. By `perform_now` the job has restored what it
  # carries, such as its tenant, and none of its `perform` callbacks has run.
  module ActiveJobGate
    # Puts a declared back-off ahead of `retry_on` and `discard_on`.
    module BackingOff
      def rescue_with_handler(error) = Run.current&.back_off_for(error, job_id) ? error : super
    end

    # The block executes the job.
    def self.expecting(arrival)
      ::ActiveJob::Execution.prepend(self) unless ::ActiveJob::Execution <= self
      Thread.current[:jobgate_arrival] = arrival
      yield
    ensure
      Thread.current[:jobgate_arrival] = nil
    end

    def perform_now
      arrival = Thread.current[:jobgate_arrival]
      return super unless arrival&.of?(job_id)

      Thread.current[:jobgate_arrival] = nil
      arrival.admit_last do |error|
        # From there it reaches `retry_on`, `discard_on` and the callbacks.
        define_singleton_method(:perform) { |*| raise error } if error
        super()
      end
    end
  end
end
