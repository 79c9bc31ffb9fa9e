# frozen_string_literal: true

module Jobgate
  # Sends controls and questions to the gate, in the name of whoever Jobgate.acting_as has named.
  module Controls
    class << self
      def acting_as(who, why)
        outer = operator
        Thread.current[:jobgate_operator] = [who.to_s, why.to_s]
        yield
      ensure
        Thread.current[:jobgate_operator] = outer
      end

      def operator = Thread.current[:jobgate_operator]

      def call(action, name, **details)
        gate_for(name.to_s).control(action:, name: name.to_s, operator:, **details) unless Setup.testing?
      end

      # A mailer's flag is also that of each of its methods that has a rule of its own.
      def flag(action, worker, **details)
        return if Setup.testing?

        methods = gate_for(worker.to_s).ruled.select { |name| name.start_with?("#{worker}#") }
        [worker, *methods].each { |name| call(action, name, **details) }
        nil
      end

      # A gate that has declared the rule of this name, so that a control goes to the right group.
      def gate_for(name)
        Rules.load_class(name)
        return Host.current.gate([name]) unless Rules[name]&.group?

        Rails.application&.eager_load! if Rules.unused_group?(name) && defined?(Rails.application)
        Host.current.gate(Rules.all.select { |_, rule| rule.group == name }.keys)
      end
    end
  end
end
