# frozen_string_literal: true

module Jobgate
  # The rules of the classes and groups that this process has loaded so far, by name.
  module Rules
    @lock = Mutex.new
    @named = {}.freeze
    # A class made by Class.new gets its name only after its body has run.
    @unnamed = {}.compare_by_identity

    class << self
      def add_group(name, settings)
        rule = Rule.new(name, settings, :groups)
        @lock.synchronize { @named = @named.merge(name => rule).freeze }
      end

      def add_class(klass, settings)
        rule = Rule.new(klass.name || 'a class', settings, :workers)
        @lock.synchronize { @unnamed[klass] = rule }
        learn_names
      end

      def all
        learn_names unless @unnamed.empty?
        @named
      end

      private

      def learn_names
        @lock.synchronize do
          @unnamed.keys.select(&:name).each do |klass|
            @named = @named.merge(klass.name => @unnamed[klass]).freeze
            @unnamed.delete(klass)
          end
        end
      end
    end
  end
end
