# frozen_string_literal: true

require 'jobgate'

# Eight at once, across the fleet.
class Report
  include Sidekiq::Job
  include Jobgate::Job
  jobgate limit: 8

  def perform(millis) = sleep(millis / 1000.0)
end

# A real application would look the tenant's plan up in `key_limit`.
class SyncTenant
  include Sidekiq::Job
  include Jobgate::Job
  jobgate key: ->(tenant, *) { "tenant/#{tenant}" }, key_limit: ->(_tenant, cap, *) { cap }

  def perform(_tenant, _cap, millis) = sleep(millis / 1000.0)
end

# It has no rule, and can still be deferred.
class Mail
  include Sidekiq::Job

  def perform(millis) = sleep(millis / 1000.0)
end

# It has no rule, unless the rules file gives it one.
class Import
  include Sidekiq::Job

  def perform(transfer) = sleep(transfer.fetch('ms') / 1000.0)
end

class Export < Import; end
