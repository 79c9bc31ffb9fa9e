# frozen_string_literal: true

module Jobgate
  # The settings in force, and the gem's hooks into Sidekiq.
  module Setup
    @config = Config.new.freeze

    class << self
      attr_reader :config

      # For a test's gate: the pool that stands in for Sidekiq's own.
      attr_writer :redis_pool

      def install(config)
        @config = config
        hook_into_sidekiq unless Sidekiq::Client <= Client
        hook_into_active_job
        sidekiq.server_middleware { |chain| chain.prepend(Server) unless chain.first&.klass == Server }
      end

      # Whether Sidekiq::Testing has the jobs. The gem then limits nothing, and needs no Redis.
      def testing? = defined?(Sidekiq::Testing) && (Sidekiq::Testing.fake? || Sidekiq::Testing.inline?)

      # The pool of the fleet's Sidekiq Redis, and not one that Sidekiq::Client.via has given this fiber.
      def redis_pool = @redis_pool || Fiber.new(blocking: true) { sidekiq.redis_pool }.resume

      # Gives Sidekiq's error handlers an exception that Sidekiq itself will not see.
      def report(error, context)
        return sidekiq.handle_exception(error, { context: }) if sidekiq.respond_to?(:handle_exception)

        sidekiq.error_handlers.each { |handler| handler.call(error, { context: }) }
      rescue StandardError => e
        Sidekiq.logger.warn("jobgate: an error handler raised #{e.class}")
      end

      private

      # Sidekiq 6 is configured through the module itself.
      def sidekiq = Sidekiq.respond_to?(:default_configuration) ? Sidekiq.default_configuration : Sidekiq

      def hook_into_sidekiq
        Sidekiq::Client.prepend(Client)
        [Sidekiq::Job::Setter, Sidekiq::Job::ClassMethods].each { |owner| owner.prepend(Refusals::OfPerformBulk) }
        Sidekiq::Middleware::Chain.prepend(Server::Chain)
        sidekiq.on(:startup) { start }
        sidekiq.on(:quiet) { Host.current.quiet }
      end

      def hook_into_active_job
        return if @has_active_job || !defined?(::ActiveSupport.on_load)

        @has_active_job = true
        ::ActiveSupport.on_load(:active_job) do
          prepend ActiveJobGate::BackingOff
          # Once its attempts are used, `retry_on` pushes nothing, and with a block it raises nothing either.
          ::ActiveSupport::Notifications.subscribe('retry_stopped.active_job') do |*, payload|
            Run.current&.note_failure_of(payload[:job].job_id)
          end
          ::ActiveJob.singleton_class.prepend(Refusals::OfPerformAllLater) if defined?(::ActiveJob.perform_all_later)
        end
      end

      def start
        # A capsule copies the chain when it is first asked for it, which may have been before `install`.
        chains = sidekiq.respond_to?(:capsules) ? sidekiq.capsules.values.map(&:server_middleware) : []
        chains.each { |chain| chain.prepend(Server) unless chain.exists?(Server) }
        hook_into_active_job
        warn_of_reaper
        Host.current.serve
      end

      # The reaper looks for a lock's job in Sidekiq's queues, sets and processes, and a parked job is in none of them.
      def warn_of_reaper
        reaper = ::SidekiqUniqueJobs.config.reaper if defined?(::SidekiqUniqueJobs.config)
        return if !reaper || reaper == :none

        Sidekiq.logger.warn('jobgate: sidekiq-unique-jobs will reap the locks of parked jobs, and then let ' \
                            'duplicates in. In each class that has a rule, replace `lock` with `jobgate unique:`')
      end
    end
  end
end
