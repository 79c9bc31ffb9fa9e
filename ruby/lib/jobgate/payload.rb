# frozen_string_literal: true

module Jobgate
  # Reads Sidekiq's hash of a job. An ActiveJob is known by its own class and arguments.
  module Payload
    # The field in which the gate stamps the copies that it pushes.
    STAMP = 'jobgate'

    # The field with the id of the run that pushed a job of its own class. The job is no duplicate of that run.
    PARENT = 'jobgate_parent'

    WRAPPERS = %w[ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper Sidekiq::ActiveJob::Wrapper].freeze

    class << self
      def worker(job) = active_job(job)&.fetch('job_class') || job['class']

      # What stays the same when a job is tried again.
      def identity(job) = active_job(job)&.[]('job_id') || job['jid']

      def active_job?(job) = !active_job(job).nil?

      # Whether it is ActiveJob's retry, which is a new job to Sidekiq.
      def retried?(job) = active_job(job)&.[]('executions').then { |runs| runs.is_a?(Numeric) && runs.positive? }

      # As `perform` gets them. A permit has nothing but its arguments.
      def arguments(job)
        return job if job.is_a?(Array)

        inner = active_job(job)
        inner ? ActiveJob::Arguments.deserialize(inner['arguments']) : job['args']
      end

      # Sidekiq loads only an ActiveJob's wrapper before its middleware runs, and the rule is in the class.
      def load_class(job)
        inner = active_job(job)
        ActiveSupport::Inflector.safe_constantize(inner['job_class']) if inner
      end

      private

      def active_job(job)
        inner = job['args']&.first if WRAPPERS.include?(job['class'])
        inner if inner.is_a?(Hash) && inner['job_class'].is_a?(String)
      end
    end
  end
end
