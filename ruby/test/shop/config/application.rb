# frozen_string_literal: true

# A small Rails application. It never sets the gate's url, so the gate uses Sidekiq's Redis.

require 'rails'
%w[action_controller action_mailer active_job active_record].each { |part| require "#{part}/railtie" }
require 'jobgate'

Redis.silence_deprecations = true if defined?(Redis.silence_deprecations)

module Shop
  class Application < Rails::Application
    config.load_defaults 6.1
    config.root = File.expand_path('..', __dir__)
    config.secret_key_base = 'only for tests'
    config.eager_load = config.cache_classes = Rails.env.production?
    config.logger = Logger.new($stderr, level: :warn)
    config.active_job.queue_adapter = :sidekiq
    config.action_mailer.delivery_method = :file
  end
end
