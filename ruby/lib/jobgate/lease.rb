# frozen_string_literal: true

module Jobgate
  # A running job's hold on its slots. Outside a job, or in one that needs no slots, it is never lost.
  class Lease
    class << self
      def current = new(Thread.current[:jobgate_permit])

      def during(permit)
        outer = Thread.current[:jobgate_permit]
        Thread.current[:jobgate_permit] = permit
        yield
      ensure
        Thread.current[:jobgate_permit] = outer
      end
    end

    def initialize(permit)
      @permit = permit
    end

    # Whether a whole lease has passed without a renewal, so that another job may have the slots.
    def lost? = @permit&.lost? || false
  end
end
