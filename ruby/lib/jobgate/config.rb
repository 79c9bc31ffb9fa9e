# frozen_string_literal: true

module Jobgate
  # What Jobgate.configure yields. Give every process of a fleet the same settings.
  class Config
    TIMES = %i[lease timeout patience memo].freeze
    TEXTS = %i[queue_url rules_file flipper_url flipper_key_prefix prefix].freeze
    private_constant :TIMES, :TEXTS

    # The state Redis. If it is never set, it is Sidekiq's own.
    attr_reader :url
    # Sidekiq's Redis, for connections of the gate's own. Default: with a `url`, the gate uses Sidekiq's.
    attr_accessor :queue_url
    # A TOML file of rules, which apply beside those of classes.
    attr_accessor :rules_file
    # Flipper's Redis, whose flags the resume loop then follows, and the `key_prefix` of its adapter.
    attr_accessor :flipper_url, :flipper_key_prefix
    # As the methods of the same names on the library's GateBuilder. Times are in seconds.
    attr_accessor :prefix, :lease, :timeout, :patience, :memo, :wait_for_replicas

    # nil is an error, because a process that lacks its variable must not get limits of its own.
    def url=(url)
      @url = url
      @has_url = true
    end

    # Declares the rule of a class that the application does not own, of a mailer, or of one of its methods, such as
    # "NewsMailer#digest". It replaces any rule that the class declares.
    def rule(worker, **settings)
      Rules.configure(:workers, worker.to_s, settings)
      nil
    end

    # Declares a group, which classes join with `jobgate group: name`.
    def group(name, **settings)
      Rules.configure(:groups, name.to_s, settings)
      nil
    end

    # The URLs may hold passwords.
    def inspect = "#<#{self.class}>"

    private

    # The settings in the form that the extension reads.
    def to_native
      times = TIMES.to_h { |name| [name, public_send(name)&.then { |time| TimeSpan.millis(name, time) }] }
      { **urls, **times, **to_native_texts.compact, wait_for_replicas: }.compact
    end

    def to_native_texts = TEXTS.to_h { |name| [name, text(public_send(name))] }

    # A URL that has to do for the state also lets the gate push without waiting for Ruby's lock.
    def urls
      return RedisUrl.of(Setup.redis_pool).then { |own| { url: own, queue_url: own } } unless @has_url
      return { url: text(url) } if text(url)

      raise InvalidSetting, "invalid url: it was set to nothing. Give the state Redis, or never set it to use Sidekiq's"
    end

    # A variable of the environment that is set to nothing counts as not set.
    def text(value) = value.to_s.strip.empty? ? nil : value.to_s
  end
end
