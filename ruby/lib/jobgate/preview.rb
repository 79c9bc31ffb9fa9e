# frozen_string_literal: true

module Jobgate
  # What the rules make of a job, worked out without Redis.
  module Preview
    class << self
      # Raises what an enqueue would for a job's keys, and for what it asks for. Sidekiq judges a malformed job.
      def check(job)
        return unless job['class'] && job['args'].is_a?(Array)

        job = job.merge('class' => job['class'].to_s)
        of(job, with_limits: false) if Setup.config.rules_file || Payload.names(job).any? { |name| Rules[name] }
      end

      # Returns nil if it has no rule.
      def of(job, with_limits:)
        job = Sidekiq.load_json(Sidekiq.dump_json(job.slice('class', 'args')))
        Payload.names(job).lazy.filter_map { |name| under(name, Payload.named(job, name), with_limits) }.first
      end

      private

      def under(name, job, with_limits)
        answers = Array(Rules[name]&.answers { job })
        preview = ask(name, job, answers.map(&:to_native), false)
        preview && with_limits ? limited(name, preview[:group], job, answers) : preview
      rescue KeyFailed, InvalidJob => e
        raise e.class, e.message, cause: answers.filter_map(&:error).first
      end

      def limited(name, group, job, answers)
        ask(name, job, answers.map(&:to_native) + [name, *group].flat_map { |owner| limits(owner, job) }, true)
      end

      def ask(name, job, facts, with_limits)
        rules = Rules.all.select { |its_name, rule| its_name == name || rule.group? }
        rules = Rules.to_native(rules, Setup.config, rules.keys)
        JSON.parse(Native.preview(rules, Sidekiq.dump_json(job), facts, with_limits), symbolize_names: true)
      end

      # A limit function runs on this thread, and its exception is the caller's.
      def limits(name, job)
        (Rules[name]&.limit_answers { job } || []).map do |answer|
          raise answer.error if answer.error && !answer.error.instance_of?(Error)

          ["#{name}.#{answer.function}", answer.text, answer.failure]
        end
      end
    end
  end
end
