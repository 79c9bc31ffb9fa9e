# frozen_string_literal: true

module Jobgate
  # Times are given in seconds, or as ActiveSupport's durations.
  module TimeSpan
    def self.millis(setting, seconds)
      return (seconds.to_f * 1000).round if seconds.is_a?(Numeric) && seconds.to_f.between?(0, 1e15)

      raise InvalidSetting, "invalid #{setting}: #{seconds.inspect} is not a number of seconds"
    end
  end
end
