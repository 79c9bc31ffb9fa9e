# frozen_string_literal: true

module Jobgate
  # The exceptions on which a rule's jobs back off. They are kept by name, so that none has to be loaded first.
  class BackOffs
    OPTIONS = %i[wait per worker].freeze

    # For each exception class or its name, `declared` has a wait, or a hash of OPTIONS.
    def initialize(declared)
      raise InvalidSetting, 'back_off_on must give a wait for each exception class' unless declared.is_a?(Hash)

      @by_name = declared.to_h { |error, how| [name_of(error), checked(how.is_a?(Hash) ? how : { wait: how })] }
    end

    # Backs off if that is declared for the exception, and returns whether it did. The closest class decides.
    def apply(error, lease)
      how = @by_name.values_at(*error.class.ancestors.map(&:name)).compact.first
      wait = how && (how[:wait].respond_to?(:call) ? how[:wait].call(error) : how[:wait])
      return false unless wait

      back_off(lease, seconds(wait), **how.except(:wait))
      true
    end

    private

    def name_of(error)
      return error if error.is_a?(String)
      return error.name if error.is_a?(Module) && error.name

      raise InvalidSetting, "back_off_on needs an exception class or its name, and not #{error.inspect}"
    end

    def checked(how)
      unknown = (how.keys - OPTIONS).first
      raise InvalidSetting, "back_off_on takes wait, per and worker, and not #{unknown}" if unknown
      raise InvalidSetting, 'back_off_on takes either per or worker' if how[:per] && how[:worker]

      TimeSpan.millis('wait of back_off_on', how[:wait]) unless how[:wait].respond_to?(:call)
      how
    end

    def back_off(lease, seconds, per: nil, worker: false)
      return lease.back_off_per(per, seconds) if per

      worker ? lease.back_off_worker(seconds) : lease.back_off(seconds)
    end

    # The header Retry-After has a number of seconds, or a date.
    def seconds(wait)
      wait = Float(wait, exception: false) || Time.httpdate(wait) if wait.is_a?(String)
      wait.is_a?(Time) ? [wait - Time.now, 0].max : wait
    rescue ArgumentError
      raise InvalidSetting, 'invalid back-off: the wait is text, but neither a number of seconds nor an HTTP date'
    end
  end
end
