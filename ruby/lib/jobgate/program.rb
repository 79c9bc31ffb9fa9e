# frozen_string_literal: true

require 'rbconfig'

module Jobgate
  # The `jobgate` program, which is in the extension. It runs in a Ruby process of its own that has loaded nothing
  # else, because it takes over the process's signals, its log and its exit.
  module Program
    MAIN = '%w[INT TERM HUP].each { trap(_1, "SYSTEM_DEFAULT") }; exit!(Jobgate::Native.program(ARGV))'

    # The errors that its exit codes stand for.
    ERRORS = { 2 => InvalidSetting, 3 => Unavailable, 4 => UnknownName }.freeze

    class << self
      # What `exec` and `spawn` take.
      def command_line(environment, arguments)
        extension = $LOADED_FEATURES.grep(%r{/jobgate/native\.\w+\z}).first
        [{ **environment, 'RUBYOPT' => nil }, RbConfig.ruby, '--disable-gems', '-r', extension, '-e', MAIN, '--',
         *arguments]
      end

      # The settings in force, as the program's variables.
      def environment
        config = Setup.config.send(:to_native)
        { 'JOBGATE_URL' => config[:url], 'JOBGATE_PREFIX' => config[:prefix],
          'REDIS_URL' => config[:queue_url] || sidekiq_url,
          'JOBGATE_SIDEKIQ_NAMESPACE' => SidekiqRedis.place(Setup.redis_pool).namespace,
          'JOBGATE_RULES' => config[:rules_file], 'JOBGATE_FLIPPER_URL' => config[:flipper_url],
          'JOBGATE_FLIPPER_KEY_PREFIX' => config[:flipper_key_prefix] }
      end

      # Returns what it prints. It gets no input, so a command that would ask a question fails.
      def run(words, options)
        require 'open3'
        out, err, status = Open3.capture3(*command_line(environment, arguments(words, options)))
        out, err = [out, err].map { |text| text.force_encoding(Encoding::UTF_8).scrub }
        raise ERRORS.fetch(status.exitstatus, Error), "#{out}#{err}".strip unless status.success?

        warn(err) unless err.empty?
        out
      end

      private

      # Without it, the fleet's resume loop pushes the jobs that a command frees.
      def sidekiq_url
        RedisUrl.of(Setup.redis_pool)
      rescue InvalidSetting
        nil
      end

      # A key may look like a flag.
      def arguments((command, *rest), options)
        flags = options.flat_map do |name, value|
          flag = "--#{name.to_s.tr('_', '-')}"
          (value.is_a?(Array) ? value : [value]).filter_map { |one| one == true ? flag : one && "#{flag}=#{text(one)}" }
        end
        [command.to_s.tr('_', '-'), *flags, '--', *rest.map(&:to_s)]
      end

      def text(value)
        duration = defined?(ActiveSupport::Duration) && value.is_a?(ActiveSupport::Duration)
        duration ? "#{TimeSpan.millis(:duration, value)}ms" : value.to_s
      end
    end
  end
end
