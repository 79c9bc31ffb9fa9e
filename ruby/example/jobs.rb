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

  def perform(transfer)
    sleep(transfer.fetch('ms') / 1000.0)
    # As if a server had answered "429 Too Many Requests" to the first run.
    lease = Jobgate.lease
    lease.back_off(transfer['back_off_ms'] / 1000.0) if transfer['back_off_ms'] && lease.back_offs.zero?
  end
end

class Export < Import; end
