# frozen_string_literal: true

module Jobgate
  # The settings of one class or group: data that the library checks, and functions that stay in Ruby.
  class Rule
    # These are called for every job, before it goes to the gate. The gate asks for the others.
    PER_JOB = /\A(key|priority|cost|slots|unique|per\..*\.key)\z/

    # The usual period of a health signal, in milliseconds.
    HEALTH_EVERY = 10_000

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

        (function.end_with?('key') ? KeyFailed : InvalidJob).new("the #{function} function failed: #{error.message}")
      end

      def to_native = [function.name, text, failure]
    end

    # All that the gate knows of the rule. Rules with the same fields differ at most in their functions' code.
    attr_reader :fields
    # The BackOffs that it declares, or nil.
    attr_reader :back_offs

    def initialize(name, settings, section)
      @section = section
      sorted = Settings.new(settings.except(:back_off_on))
      @back_offs = settings[:back_off_on]&.then { |declared| BackOffs.new(declared) }
      @functions = sorted.functions
      @per_job = @functions.keys.grep(PER_JOB)
      @fields = sorted.fields
      Native.check_rules(JSON.generate(document(name)))
    rescue InvalidSetting => e
      raise InvalidSetting, e.message.start_with?('invalid rule for') ? e.message : "#{name}: #{e.message}", cause: nil
    end

    def group? = @section == :groups

    def group = @fields[:group]&.to_s&.strip

    def to_native(name, groups_in_use)
      { name:, document: document(name), functions: @fields[:functions], only_functions: only_functions?,
        per: further_keys.transform_values { |fields| fields[:functions] },
        health_every: @fields.fetch(:health_every, HEALTH_EVERY), unused: group? && !groups_in_use.include?(name) }
    end

    def per_job? = @per_job.any?

    # What the functions that are called for every job say of the job that the block gives.
    def answers(&) = answers_of(@per_job, &)

    # The same, for the functions that the gate asks about a job's limits.
    def limit_answers(&) = answers_of(@functions.keys - @per_job - [:health], &)

    # The block gives the job's arguments.
    def answer(function)
      value = @functions.fetch(function).call(*yield)
      Answer.new(function, text(value.nil? && function == :priority ? :normal : value), nil)
    rescue *FAULTS => e
      Answer.new(function, nil, e)
    end

    private

    # The job's records are loaded once for them all.
    def answers_of(functions)
      arguments = nil
      functions.map { |function| answer(function) { arguments ||= Payload.arguments(yield) } }
    end

    def document(name) = { @section => { name => @fields.except(:health_every) } }

    def further_keys = @fields.fetch(:per, {})

    def only_functions?
      [@fields.except(:per, :health_every), *further_keys.values].all? { |fields| fields.keys == [:functions] }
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
