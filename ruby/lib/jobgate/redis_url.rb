# frozen_string_literal: true

require 'uri'

module Jobgate
  # Where a pool of Sidekiq's connects to, as the gate's settings `queue_url` and `namespace`.
  module RedisUrl
    @known = {}.compare_by_identity

    class << self
      # It makes no connection.
      def of(pool)
        @known[pool] ||= pool.with do |redis|
          namespace = redis.namespace if redis.class.method_defined?(:namespace)
          redis = redis.redis if namespace
          options = redis.class.method_defined?(:_client) ? of_redis_rb(redis) : of_redis_client(redis.config)
          { queue_url: url(options), namespace: namespace&.to_s }
        end
      end

      private

      # Sidekiq 6.
      def of_redis_rb(redis)
        options = redis._client.options
        sentinels = options[:sentinels]&.map { |sentinel| sentinel.transform_keys(&:to_sym) }
        options.merge(ssl: options[:ssl] || options[:scheme] == 'rediss', name: options[:host], sentinels:)
      end

      # Sidekiq 7 and later.
      def of_redis_client(config)
        place = config.sentinel? ? %i[name] : %i[host port path]
        options = (place + %i[username password db ssl ssl_params]).to_h { |name| [name, config.public_send(name)] }
        options.merge(sentinels: (config.sentinels.map { |sentinel| of_redis_client(sentinel) } if config.sentinel?))
      end

      def url(options)
        options[:path] ? socket_url(options) : network_url(options)
      end

      def socket_url(options)
        query = { db: options[:db], user: options[:username], pass: options[:password] }.compact
        "redis+unix://#{options[:path]}?#{URI.encode_www_form(query)}"
      end

      def network_url(options)
        scheme = "redis#{'s' if options[:ssl]}#{'+sentinel' if options[:sentinels]}"
        login = "#{escape(options[:username])}:#{escape(options[:password])}@" if options[:password]
        "#{scheme}://#{login}#{location(options)}/#{options[:db]}#{extras(options)}"
      end

      def location(options)
        return endpoint(options[:host], options[:port]) unless options[:sentinels]

        sentinels = options[:sentinels].map { |sentinel| endpoint(sentinel[:host], sentinel[:port] || 26_379) }
        "#{sentinels.join(',')}/#{escape(options[:name])}"
      end

      def extras(options)
        tls = (options[:ssl] && options[:ssl_params]) || {}
        query = { **sentinel_login(options[:sentinels]&.first), ca_file: tls[:ca_file] }.compact
        # The mode 0 is OpenSSL's VERIFY_NONE.
        "#{"?#{URI.encode_www_form(query)}" if query.any?}#{'#insecure' if tls[:verify_mode]&.zero?}"
      end

      def sentinel_login(sentinel)
        sentinel&.dig(:password) ? { sentinel_user: sentinel[:username], sentinel_password: sentinel[:password] } : {}
      end

      def endpoint(host, port) = host.match?(/\A[^\[]*:/) ? "[#{host}]:#{port}" : "#{host}:#{port}"

      def escape(text) = URI.encode_www_form_component(text.to_s).gsub('+', '%20')
    end
  end
end
