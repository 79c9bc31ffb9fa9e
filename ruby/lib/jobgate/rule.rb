# frozen_string_literal: true

module Jobgate
  # The settings of one class or group: data that the library checks, and functions that stay in Ruby.
  class Rule
    # The settings that may be functions, and what a rules file calls each then.
    FUNCTIONS = { key: :key, priority: :priority, cost: :cost, unique: :unique, limit: :limit_with,
                  key_limit: :key_limit_with, key_rate: :key_rate_with, key_weight: :key_weight_with }.freeze

    # These are called for every job, before it goes to the gate. The gate asks for the others.
    PER_JOB = %i[key priority cost unique].freeze

    # What a function may raise by a fault of its own. Sidekiq::Shutdown and other interrupts pass.
    FAULTS = [StandardError, ScriptError, SystemStackError].freeze

    # A function's answer as text, or the exception that it raised.
    Answer = Struct.new(:function, :text, :error) do
      # An exception's message may quote the job's arguments, so this gives only its class and place.
      def failure
        return error.message if error.is_a?(Error)

        "#{error.class} at #{error.backtrace&.grep_v(/\A<internal:/)&.first}" if error
      end

      # What a consumer raises.
      def exception
        return error unless error.instance_of?(Error)

        (function == :key ? KeyFailed : InvalidJob).new("the #{function} function failed: #{error.message}")
      end

      def to_native = [function.name, text, failure]
    end

    # All that the gate knows of the rule. Rules with the same fields differ at most in their functions' code.
    attr_reader :fields

    def initialize(name, settings, section)
      @section = section
      @functions = settings.select { |setting, value| FUNCTIONS.key?(setting) && value.respond_to?(:call) }
      @per_job = PER_JOB & @functions.keys
      @fields = fields_of(settings)
      Native.check_rules(JSON.generate(document(name)))
    rescue InvalidSetting => e
      raise InvalidSetting, e.message.start_with?('invalid rule for') ? e.message : "#{name}: #{e.message}", cause: nil
    end

    def group = @fields[:group]&.to_s&.strip

    def to_native(name, groups_in_use)
      { name:, document: document(name), functions: @fields[:functions], only_functions: @fields.size == 1,
        unused: @section == :groups && !groups_in_use.include?(name) }
    end

    def per_job? = @per_job.any?

    # The block gives the job's arguments.
    def answers(&) = @per_job.map { |function| answer(function, &) }

    def answer(function)
      Answer.new(function, text(@functions.fetch(function).call(*yield)), nil)
    rescue *FAULTS => e
      Answer.new(function, nil, e)
    end

    private

    def document(name) = { @section => { name => @fields } }

    def fields_of(settings)
      data = settings.except(*@functions.keys).compact.to_h { |setting, value| [setting, field(setting, value)] }
      data.merge(functions: FUNCTIONS.values_at(*@functions.keys))
    end

    def field(setting, value)
      raise InvalidSetting, "#{setting} cannot be a function" if value.respond_to?(:call)

      setting == :max_wait && value.is_a?(Numeric) ? "#{TimeSpan.millis(setting, value)}ms" : value
    end

    def text(value)
      case value
      when String, Symbol, Numeric then value.to_s.encode(Encoding::UTF_8).tap { |text| check_encoding(text) }
      else raise Error, "it returned #{value.nil? ? 'nil' : "a #{value.class}"}, and not a string or a number"
      end
    end

    def check_encoding(text)
      raise Error, 'it returned a string that is not valid UTF-8' unless text.valid_encoding?
    end
  end
end
