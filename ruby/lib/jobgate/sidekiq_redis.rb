# frozen_string_literal: true

require 'uri'

module Jobgate
  # Evens out the connections of Sidekiq's pools: redis-rb, with or without a namespace, and redis-client.
  module SidekiqRedis
    # Pools with equal places have the same queues. An address is the hosts, any primary's name, and the database.
    Place = Struct.new(:namespace, :address)

    @places = {}.compare_by_identity

    class << self
      # It makes no connection.
      def place(pool)
        @places[pool] ||= pool.with do |redis|
          Place.new((redis.namespace&.to_s if namespaced?(redis)), address(client(bare(redis))))
        end
      end

      # The client of one of the pool's connections, which has its settings.
      def client_of(pool) = pool.with { |redis| client(bare(redis)) }

      # Sends the commands as they are, and gives their replies. By default both clients would send them
      # again after a broken connection, and so could queue a job twice.
      def send_once(redis, commands)
        redis = bare(redis)
        return redis.pipelined { |all| commands.each { all.call_once_v(_1) } } if redis_client?(redis)

        # A pipeline of redis-rb 4 is sent again even inside this block.
        redis.without_reconnect { commands.map { redis.call(*_1) } }
      end

      # Whether the error is an answer of Redis's own.
      def refusal?(error)
        (defined?(::Redis::CommandError) && error.is_a?(::Redis::CommandError)) ||
          (defined?(::RedisClient::CommandError) && error.is_a?(::RedisClient::CommandError))
      end

      private

      # Each of these takes an unknown method for a command, so only its class can say what it has.
      def namespaced?(redis) = redis.class.method_defined?(:namespace)
      def redis_client?(redis) = redis.class.method_defined?(:call_once_v)
      def client(redis) = redis.class.method_defined?(:_client) ? redis._client : redis
      def bare(redis) = namespaced?(redis) ? redis.redis : redis

      def address(client)
        client.class.method_defined?(:config) ? in_config(client.config) : in_options(client.options)
      end

      def in_config(config)
        return "#{config.path || "#{config.host}:#{config.port}"}/#{config.db}" unless config.sentinel?

        under_sentinel(config.sentinels.map { |sentinel| [sentinel.host, sentinel.port] }, config.name, config.db)
      end

      def in_options(options)
        url, host, port, path, db, sentinels = options.values_at(:url, :host, :port, :path, :db, :sentinels)
        return "#{path || "#{host}:#{port}"}/#{db}" unless sentinels

        # redis-rb overwrites the host, which is the primary's name, as it connects.
        name = url ? URI(url).host : host
        under_sentinel(sentinels.map { |sentinel| sentinel.transform_keys(&:to_sym).values_at(:host, :port) }, name, db)
      end

      def under_sentinel(sentinels, name, database)
        "#{sentinels.map { |host, port| "#{host}:#{port || 26_379}" }.sort.join(',')}/#{name}/#{database}"
      end
    end
  end
end
