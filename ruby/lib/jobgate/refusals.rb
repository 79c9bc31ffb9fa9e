# frozen_string_literal: true

module Jobgate
  # The jobs that the gate has refused during one call of the application's. Sidekiq pushes a bulk in slices,
  # and an exception in one would drop the later ones, so the call raises only at its end.
  class Refusals
    # For Sidekiq's classes that have `perform_bulk`.
    module OfPerformBulk
      def perform_bulk(...) = Refusals.together { super }
    end

    # For ActiveJob, which makes a bulk of each class and queue.
    module OfPerformAllLater
      def perform_all_later(...) = Refusals.together { super }
    end

    Refusal = Struct.new(:job, :error, :message, :cause)

    class << self
      # Yields the refusals of the call that is under way, or those of a new one.
      def together(&)
        current = Thread.current[:jobgate_refusals]
        current ? yield(current) : alone(&)
      end

      # Yields the refusals of a new call, and then raises if there are any.
      def alone
        outer = Thread.current[:jobgate_refusals]
        refusals = Thread.current[:jobgate_refusals] = new
        yield(refusals).tap { refusals.raise_if_any }
      ensure
        Thread.current[:jobgate_refusals] = outer
      end
    end

    def initialize
      @all = []
    end

    # `error` is the name of an error's class.
    def add(job, error, message, cause) = @all << Refusal.new(job, error, message, cause)

    # Any other error says that none of its jobs was taken.
    def raise_if_any
      first = @all.find { |refusal| refusal.error == 'OutcomeUnknown' } || @all.first
      raise Jobgate.const_get(first.error).new(first.message, jobs: @all.map(&:job)), cause: first.cause if first
    end
  end
end
