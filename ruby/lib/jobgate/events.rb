# frozen_string_literal: true

module Jobgate
  # Tells ActiveSupport's subscribers, and Sidekiq's log, what the gate has done with a job.
  module Events
    class << self
      # What became of a job that was enqueued or fetched. For a duplicate, `survivor` is the id of the job that runs.
      def outcome(outcome, survivor, **job)
        case outcome
        when 'parked', 'dropped' then publish(outcome, job)
        when 'duplicate' then publish(outcome, job.merge(survivor:))
        end
      end

      # The gate has the job by now, so a subscriber's exception must not make Sidekiq or the caller try it again.
      def publish(event, payload)
        # Sidekiq logs nothing of an enqueue, so outside its own process neither does the gem.
        Sidekiq.logger.public_send(Sidekiq.server? ? :info : :debug) { line(event, payload) }
        ActiveSupport::Notifications.instrument("#{event}.jobgate", payload) if defined?(ActiveSupport::Notifications)
      rescue StandardError => e
        Setup.report(e, "A subscriber to #{event}.jobgate raised")
      end

      private

      def line(event, payload)
        details = payload.compact.map { |name, value| "#{name}=#{value.to_s.match?(/[^!-~]/) ? value.inspect : value}" }
        "jobgate: #{event.tr('_', ' ')} #{details.join(' ')}"
      end
    end
  end
end
