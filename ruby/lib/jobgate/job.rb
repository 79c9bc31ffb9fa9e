# frozen_string_literal: true

module Jobgate
  # Gives a Sidekiq or ActiveJob class the method `jobgate`.
  module Job
    def self.included(base) = base.extend(ClassMethods)

    # A subclass starts with its parent's settings, and has limits of its own.
    module ClassMethods
      # Declares the class's rule, or adds to it. The settings are the fields of a rules file.
      def jobgate(**settings)
        settings = (@jobgate_settings || {}).merge(settings) do |setting, old, new|
          setting == :per && [old, new].all?(Hash) ? old.merge(new) : new
        end
        Rules.add_class(self, settings)
        @jobgate_settings = settings
        nil
      end

      private

      def inherited(subclass)
        super
        subclass.jobgate(**@jobgate_settings) if @jobgate_settings
      end
    end
  end
end
