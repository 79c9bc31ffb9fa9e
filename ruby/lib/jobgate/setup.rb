# frozen_string_literal: true

module Jobgate
  # The settings in force, and the gem's hooks into Sidekiq.
  module Setup
    @config = Config.new.freeze

    class << self
      attr_reader :config

      def install(config)
        @config = config
        return if Sidekiq::Client <= Client

        hook_into_pushes
        hook_into_active_job if defined?(::ActiveSupport.on_load)
        Sidekiq::Middleware::Chain.prepend(Server::Chain)
        sidekiq.server_middleware { |chain| chain.prepend(Server) }
        sidekiq.on(:startup) { start }
        sidekiq.on(:quiet) { Host.current.quiet }
      end

      # Whether Sidekiq::Testing has the jobs. The gem then does nothing, and needs no Redis.
      def testing? = defined?(Sidekiq::Testing) && (Sidekiq::Testing.fake? || Sidekiq::Testing.inline?)

      # The pool of the fleet's Sidekiq Redis, and not one that Sidekiq::Client.via has given this fiber.
      def redis_pool = Fiber.new(blocking: true) { sidekiq.redis_pool }.resume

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

      def hook_into_pushes
        Sidekiq::Client.prepend(Client)
        [Sidekiq::Job::Setter, Sidekiq::Job::ClassMethods].each { |owner| owner.prepend(Refusals::OfPerformBulk) }
      end

      def hook_into_active_job
        ::ActiveSupport.on_load(:active_job) do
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
        Host.current.serve
      end
    end
  end
end
