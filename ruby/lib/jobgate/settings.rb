# frozen_string_literal: true

module Jobgate
  # Sorts a rule's settings into data, in the form of a rules file, and functions.
  class Settings
    # The settings that may be functions, and what a rules file calls each then.
    OF_RULE = { key: :key, priority: :priority, cost: :cost, slots: :slots, unique: :unique, limit: :limit_with,
                key_limit: :key_limit_with, key_rate: :key_rate_with, key_weight: :key_weight_with,
                health: :health }.freeze
    OF_FURTHER_KEY = { key: :key, limit: :limit_with, rate: :rate_with }.freeze

    TIMES = %i[max_wait unique_for debounce max_delay hold].freeze

    # The functions are by setting. That of a further key has its whole path, such as :'per.host.limit'.
    attr_reader :fields, :functions

    def initialize(settings)
      @functions = {}
      @fields = fields_of(settings, OF_RULE, '')
      check_health
    end

    private

    def check_health
      if @fields.key?(:health)
        raise InvalidSetting, 'health must be a function that returns :healthy, :strained or :failing'
      end
      raise InvalidSetting, 'health_every needs health' if @fields.key?(:health_every) && !@functions.key?(:health)
    end

    def fields_of(settings, function_names, path)
      functions = settings.select { |setting, value| function_names.key?(setting) && value.respond_to?(:call) }
      @functions.update(functions.transform_keys { |setting| :"#{path}#{setting}" })
      data_of(settings.except(*functions.keys)).merge(functions: function_names.values_at(*functions.keys))
    end

    def data_of(settings) = settings.compact.to_h { |setting, value| [setting.to_sym, field(setting.to_sym, value)] }

    def field(setting, value)
      raise InvalidSetting, "#{setting} cannot be a function" if value.respond_to?(:call)
      return further_keys(value) if setting == :per
      return TimeSpan.millis(setting, value) if setting == :health_every
      return data_of(value) if value.is_a?(Hash)

      TIMES.include?(setting) && value.is_a?(Numeric) ? "#{TimeSpan.millis(setting, value)}ms" : value
    end

    def further_keys(by_name)
      unless by_name.is_a?(Hash) && by_name.values.all?(Hash)
        raise InvalidSetting, 'per must give settings by name, such as per: { host: { key: "{0.host}", limit: 2 } }'
      end

      by_name.to_h { |name, of_key| [name, fields_of(of_key.transform_keys(&:to_sym), OF_FURTHER_KEY, "per.#{name}.")] }
    end
  end
end
