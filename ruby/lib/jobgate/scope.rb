# frozen_string_literal: true

module Jobgate
  # A worker, a group or one key, from Jobgate.scope. A limit is a count, where 0 pauses, or :unlimited.
  class Scope
    def initialize(name, key = nil, per = nil)
      @name = name
      @key = key
      @per = per
    end

    # Narrows it to one key.
    def key(key) = Scope.new(@name, key.to_s)

    # Narrows it to one key of the further key that has this name, such as one host.
    def per(name, key) = Scope.new(@name, key.to_s, name.to_s)

    # Says that a limit function's answer has changed, and applies the new one now.
    def refresh(limit) = control(:refresh, limit: limit.to_s)

    # Replaces the rule's limit until it is cleared, or for `lasts` seconds.
    def override_limit(limit, lasts: nil) = control(:override_limit, limit: limit.to_s, lasts: millis(lasts))

    def clear_override = control(:clear_override)

    # Replaces the rule's rates of the same kind: of jobs, as in "10 jobs/s", or of cost. nil brings back both kinds.
    def override_rate(rate, lasts: nil) = control(:override_rate, rate: rate&.to_s, lasts: millis(lasts))

    # Gives a key a weight from 1 to 100. nil brings back its rule's.
    def override_weight(weight) = control(:override_weight, weight: weight&.to_s)

    def pause(lasts: nil) = control(:pause, lasts: millis(lasts))

    def unpause = control(:unpause)

    # Ends the hold of a back-off, a breaker or an ordered job's failure, and returns whether there was one.
    def end_hold = control(:end_hold)

    # Its limit, what set it, and its jobs in numbers.
    def status = control(:status)

    # Why its jobs wait, in a sentence.
    def why = control(:why)

    private

    def control(action, **details) = Controls.call(action, @name, key: @key, per: @per, **details)

    def millis(lasts) = lasts && TimeSpan.millis(:lasts, lasts)
  end
end
