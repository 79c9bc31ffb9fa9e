# frozen_string_literal: true

module Jobgate
  # Gives a job's class, or a mailer, the methods `jobgate` and `back_off_on`.
  module Job
    def self.included(base) = base.extend(ClassMethods)

    # A subclass starts with its parent's settings, and has limits of its own.
    module ClassMethods
      # Declares the class's rule, or adds to it. The settings are the fields of a rules file.
      def jobgate(**settings)
        settings = (@jobgate_settings || {}).merge(settings) do |setting, old, new|
          %i[per back_off_on].include?(setting) && [old, new].all?(Hash) ? old.merge(new) : new
        end
        Rules.add_class(self, settings)
        @jobgate_settings = settings
        nil
      end

      # Backs off when the job raises one of these. `wait` is in seconds, or is a function of the exception. The job's
      # key waits; or with `per` its further key of that name, and with `worker` all of its worker's jobs.
      def back_off_on(error, *more, wait:, per: nil, worker: false)
        jobgate(back_off_on: [error, *more].to_h { |one| [one, { wait:, per:, worker: }] })
      end

      private

      def inherited(subclass)
        super
        subclass.jobgate(**@jobgate_settings) if @jobgate_settings
      end
    end
  end
end
