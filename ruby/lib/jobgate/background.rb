# frozen_string_literal: true

module Jobgate
  # The gem's own threads, each of which repeats one step for as long as the process lives.
  module Background
    class << self
      def repeat(&step)
        Thread.new do
          Thread.current.name = 'jobgate'
          # Puma warns of any thread without this mark that exists when it forks.
          Thread.current.thread_variable_set(:fork_safe, true)
          # A thread inherits the interrupts that its parent has put off.
          Thread.handle_interrupt(Object => :immediate) { loop { survive(step) } }
        end
      end

      private

      def survive(step)
        step.call
      rescue StandardError => e
        warn("jobgate: #{e.class}: #{e.message}")
        sleep(1)
      end
    end
  end
end
