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
    is_down = Time.now.to_f * 1000 < transfer['fail_until'].to_f
    sleep(transfer.fetch('ms') / 1000.0)
    raise 'the service is down' if is_down

    back_off_once(transfer['back_off_ms'])
  end

  private

  # As if a server had answered "429 Too Many Requests" to the first run.
  def back_off_once(millis)
    Jobgate.lease.back_off(millis / 1000.0) if millis && Jobgate.lease.back_offs.zero?
  end
end

class Export < Import; end
