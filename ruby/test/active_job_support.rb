# frozen_string_literal: true

require_relative 'support'
require 'active_job'

ActiveJob::Base.queue_adapter = :sidekiq
ActiveJob::Base.logger = nil

class Flaky < StandardError; end
