# frozen_string_literal: true

require 'uri'

module Jobgate
  # Where a pool of Sidekiq's connects to, as a URL for the gate.
  module RedisUrl
    FILES = { ca_file: :ca_file, cert: :cert_file, key: :key_file }.freeze

    # OpenSSL's VERIFY_NONE.
    UNVERIFIED = 0

    class << self
      # It makes no connection.
      def of(pool)
        client = SidekiqRedis.client_of(pool)
        options = client.class.method_defined?(:config) ? of_redis_client(client.config) : of_redis_rb(client.options)
        options[:path] ? socket_url(options) : network_url(options)
      end

      private

      def of_redis_rb(options)
        sentinels = options[:sentinels]&.map { |sentinel| sentinel.transform_keys(&:to_sym) }
        name = options[:url] ? URI(options[:url]).host : options[:host] if sentinels
        options.merge(ssl: options[:ssl] || options[:scheme] == 'rediss', name:, sentinels:)
      end

      def of_redis_client(config)
        place = config.sentinel? ? %i[name] : %i[host port path]
        options = (place + %i[username password db ssl ssl_params]).to_h { |name| [name, config.public_send(name)] }
        options.merge(sentinels: (config.sentinels.map { |sentinel| of_redis_client(sentinel) } if config.sentinel?))
      end

      def socket_url(options)
        login = options[:password] ? { user: options[:username], pass: options[:password] } : {}
        "unix://#{options[:path]}?#{URI.encode_www_form({ db: options[:db], **login }.compact)}"
      end

      def network_url(options)
        scheme = "redis#{'s' if options[:ssl]}#{'+sentinel' if options[:sentinels]}"
        login = "#{escape(options[:username])}:#{escape(options[:password])}@" if options[:password]
        "#{scheme}://#{login}#{location(options)}/#{options[:db]}#{extras(options)}"
      end

      def location(options)
        return endpoint(options) unless options[:sentinels]

        "#{options[:sentinels].map { endpoint({ port: 26_379, **_1 }) }.join(',')}/#{escape(options[:name])}"
      end

      def extras(options)
        tls = (options[:ssl] && options[:ssl_params]) || {}
        query = { **sentinel_login(options[:sentinels]&.first), **files(tls.except(:verify_mode)) }.compact
        insecure = tls[:verify_mode] == UNVERIFIED
        query.delete(:ca_file) if insecure
        "#{"?#{URI.encode_www_form(query)}" if query.any?}#{'#insecure' if insecure}"
      end

      def files(tls)
        tls.compact.to_h do |name, value|
          next [FILES[name], value.to_s] if FILES.key?(name) && File.file?(value.to_s)

          raise InvalidSetting, "invalid url: Sidekiq's TLS setting #{name} cannot be written in a URL, so set the " \
                                'url in Jobgate.configure'
        end
      end

      def sentinel_login(sentinel)
        sentinel&.[](:password) ? { sentinel_user: sentinel[:username], sentinel_password: sentinel[:password] } : {}
      end

      def endpoint(options) = "#{options[:host].sub(/\A[^\[]*:.*/) { "[#{_1}]" }}:#{options[:port]}"

      def escape(text) = URI.encode_www_form_component(text.to_s).gsub('+', '%20')
    end
  end
end
