# frozen_string_literal: true

module Jobgate
  # The rules of the classes that this process has loaded so far, and those from Jobgate.configure, by name.
  module Rules
    @lock = Mutex.new
    @named = {}.freeze
    # These replace the rules that classes of the same names declare.
    @configured = {}
    # The class that has declared each of the others.
    @classes = {}
    # The same, as of Rails's last unloading, for the names that have not been looked up since.
    @unloaded = {}
    # A class made by Class.new gets its name only after its body has run.
    @unnamed = {}.compare_by_identity

    class << self
      # `section` is :workers or :groups.
      def configure(section, name, settings)
        rule = Rule.new(name, settings, section)
        @lock.synchronize { put(name, @configured[name] = rule) }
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

      def [](name)
        recheck(name) if @unloaded.key?(name)
        all[name]
      end

      # Whether these are still all the rules, and no class that declared one has been unloaded.
      def settled?(rules) = rules.equal?(all) && @unloaded.empty?

      # Has the class of this name, or the mailer of this method, declare its rule, if it is yet to be autoloaded.
      def load_class(name)
        class_name = name[/\A[A-Z][^#]*/]
        ActiveSupport::Inflector.safe_constantize(class_name) if class_name && defined?(ActiveSupport::Inflector)
      end

      # Whether it is a group, none of whose classes has been loaded.
      def unused_group?(name) = all[name]&.group? && all.values.none? { |rule| rule.group == name }

      # Rails has unloaded its classes. A rule stays until its class is next needed, for the sake of its parked jobs.
      def note_unloading = @lock.synchronize { @unloaded = @classes.dup }

      # These rules and the file's, in the form that the extension reads.
      def to_native(rules, config, groups_in_use = rules.values.map(&:group))
        JSON.generate({ rules_file: config.send(:to_native_texts)[:rules_file],
                        rules: rules.map { |name, rule| rule.to_native(name, groups_in_use) } })
      end

      private

      def put(name, rule) = @named = @named.merge(name => rule).compact.freeze

      # A class that has been reloaded without declaring a rule has none any more.
      def recheck(name)
        current = load_class(name)
        @lock.synchronize do
          old = @unloaded.delete(name)
          next if !old || old.equal?(current) || !old.equal?(@classes[name])

          @classes.delete(name)
          put(name, @configured[name])
        end
      end

      def learn_names
        @lock.synchronize do
          @unnamed.keys.select(&:name).each do |klass|
            @classes[klass.name] = klass
            put(klass.name, @configured[klass.name] || @unnamed[klass])
            @unnamed.delete(klass)
          end
        end
      end
    end
  end
end
