# frozen_string_literal: true

module Jobgate
  # Reads Sidekiq's hash of a job. An ActiveJob is known by its own class and arguments.
  module Payload
    # The field in which the gate stamps the copies that it pushes.
    STAMP = 'jobgate'

    # The field with the id of the run that pushed a job of its own class. The job is no duplicate of that run.
    PARENT = 'jobgate_parent'

    # The field with the name under which the gate has a mail, unless that is its delivery job's.
    MAILER = 'jobgate_mailer'

    WRAPPERS = %w[ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper Sidekiq::ActiveJob::Wrapper].freeze

    DELIVERIES = %w[deliver_now deliver_now!].freeze

    # The gate writes `enqueued_at` as float seconds, which Sidekiq reads in every version. From version 8 on,
    # middleware such as Sentry's takes any number there for milliseconds.
    TIMES_IN_MILLIS = Sidekiq::VERSION.to_i >= 8

    class << self
      def worker(job) = job[MAILER] || job_class(job)

      # The names that may have a rule or a flag for the job, the most specific first.
      def names(job)
        return [job['class']] unless active_job?(job)

        mailer, action = mail(job)
        mailer ? ["#{mailer}##{action}", mailer, job_class(job)] : [job_class(job)]
      end

      # The job as the gate is to know it under one of its names.
      def named(job, name)
        return job if name == worker(job)

        name == job_class(job) ? job.except(MAILER) : job.merge(MAILER => name)
      end

      # What stays the same when a job is tried again.
      def identity(job) = active_job(job)&.[]('job_id') || job['jid']

      def active_job?(job) = !active_job(job).nil?

      # Whether it is ActiveJob's retry, which is a new job to Sidekiq.
      def retried?(job) = active_job(job)&.[]('executions').then { |runs| runs.is_a?(Numeric) && runs.positive? }

      # As `perform`, or the mailer's method, gets them. A permit has nothing but its arguments.
      def arguments(job)
        return job if job.is_a?(Array)

        inner = active_job(job)
        arguments = inner ? ActiveJob::Arguments.deserialize(inner['arguments']) : job['args']
        job[MAILER] ? mail_arguments(**arguments.last) : arguments
      end

      def mend_time(job)
        time = job['enqueued_at'] if TIMES_IN_MILLIS
        job['enqueued_at'] = (time < 1e11 ? time * 1000 : time).floor if time.is_a?(Float)
      end

      private

      def job_class(job) = active_job(job)&.fetch('job_class') || job['class']

      def active_job(job)
        inner = job['args']&.first if WRAPPERS.include?(job['class'])
        inner if inner.is_a?(Hash) && inner['job_class'].is_a?(String)
      end

      # A mailer may have any class as its delivery job, so a mail is known by the form of its arguments.
      def mail(job)
        arguments = active_job(job)&.[]('arguments')
        return unless arguments.is_a?(Array) && DELIVERIES.include?(arguments[2])

        arguments if (arguments in [String, String, _, Hash]) && arguments.last['args'].is_a?(Array)
      end

      def mail_arguments(args:, params: nil, **)
        return args unless params

        *rest, last = args
        keywords = last.is_a?(Hash) && Hash.ruby2_keywords_hash?(last)
        [*(keywords ? rest : args), Hash.ruby2_keywords_hash({ **(keywords ? last : {}), params: })]
      end
    end
  end
end
