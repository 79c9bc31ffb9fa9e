# frozen_string_literal: true

module Jobgate
  # What Jobgate.configure yields. Give every process of a fleet the same settings.
  class Config
    TIMES = %i[lease timeout patience memo].freeze
    TEXTS = %i[url queue_url rules_file flipper_url flipper_key_prefix prefix].freeze
    private_constant :TIMES, :TEXTS

    # The state Redis. It must be set.
    attr_accessor :url
    # Sidekiq's Redis, for connections of the gate's own. Default: the gate uses Sidekiq's connections.
    attr_accessor :queue_url
    # A TOML file of rules, which apply beside those of classes.
    attr_accessor :rules_file
    # Flipper's Redis, whose flags the resume loop then follows, and the `key_prefix` of its adapter.
    attr_accessor :flipper_url, :flipper_key_prefix
    # As the methods of the same names on the library's GateBuilder. Times are in seconds.
    attr_accessor :prefix, :lease, :timeout, :patience, :memo, :wait_for_replicas

    # Declares a group, which classes join with `jobgate group: name`.
    def group(name, **settings)
      Rules.add_group(name.to_s, settings)
      nil
    end

    # The URLs may hold passwords.
    def inspect = "#<#{self.class}>"

    private

    # The settings in the form that the extension reads.
    def to_native
      raise InvalidSetting, 'invalid url: set it to the state Redis, in Jobgate.configure' unless text(url)

      times = TIMES.to_h { |name| [name, public_send(name)&.then { |time| TimeSpan.millis(name, time) }] }
      texts = TEXTS.to_h { |name| [name, text(public_send(name))] }
      { **times, **texts, wait_for_replicas: }.compact
    end

    # A variable of the environment that is set to nothing counts as not set.
    def text(value) = value.to_s.strip.empty? ? nil : value.to_s
  end
end
