# frozen_string_literal: true

module Jobgate
  # Any failure of the gate. No message contains a password or a job's arguments.
  class Error < StandardError
    # From an enqueue: the jobs, as Sidekiq's hashes, that the gate did not take.
    attr_reader :jobs

    def initialize(message = nil, jobs: [])
      super(message)
      @jobs = jobs
    end
  end

  # A URL, rule, name or value is not allowed. Nothing was changed.
  class InvalidSetting < Error; end

  # No worker or group has the name.
  class UnknownName < Error; end

  # The job is malformed or too large, or its priority, cost or unique name cannot be computed.
  class InvalidJob < Error; end

  # The rule's key failed. If it is a function, its exception is the cause.
  class KeyFailed < Error; end

  # The lane or the group has as many parked jobs as its rule allows.
  class BacklogFull < Error; end

  # There was no room for a permit, within the time that it could wait.
  class NoPermit < Error
    # Seconds after which to try again, if only a rate or a pause with an end is in the way.
    attr_reader :retry_after

    def initialize(message = nil, retry_after = nil)
      super(message)
      @retry_after = retry_after
    end
  end

  # Redis could not be reached, or refused. The call had no effect.
  class Unavailable < Error; end

  # The state Redis stopped answering after the call was sent, so the call may have had its effect.
  class OutcomeUnknown < Error; end
end
