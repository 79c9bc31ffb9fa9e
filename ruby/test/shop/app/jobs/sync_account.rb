# frozen_string_literal: true

class SyncAccount < ActiveJob::Base
  include Jobgate::Job
  jobgate key: ->(account) { account.name }, key_limit: ->(account) { account.cap }

  def perform(account) = Account.update_counters(account.id, syncs: 1)
end
