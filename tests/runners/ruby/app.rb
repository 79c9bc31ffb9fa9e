# frozen_string_literal: true

# The Ruby half of an application, on the Redis at REDIS_URL and under SIDEKIQ_NAMESPACE if that is
# set. `app.rb COMMAND [ARGUMENT...]` runs one method of App, and prints its result as JSON.

require 'redis'
require 'sidekiq'
require 'sidekiq/api'
require 'sidekiq/fetch'
require 'sidekiq/job_retry'
require 'sidekiq/scheduled'

Redis.silence_deprecations = true
Sidekiq.logger.level = Logger::ERROR
Sidekiq.redis = { url: ENV.fetch('REDIS_URL'), namespace: ENV.fetch('SIDEKIQ_NAMESPACE', nil) }.compact

# The class that the Rust workers know by name. In Ruby it always fails.
class Probe
  include Sidekiq::Worker

  def perform(*) = raise('this attempt fails')
end

# The commands.
module App
  module_function

  def enqueue(queue, *numbers) = numbers.map { |number| Probe.set(queue:).perform_async(Integer(number)) }

  def schedule(queue, *numbers) = numbers.map { |number| Probe.set(queue:).perform_in(3600, Integer(number)) }

  def enqueue_with_tags(queue, number) = Probe.set(queue:, tags: ['kept?']).perform_async(Integer(number))

  # Runs the oldest job of a queue as a Ruby consumer does, which leaves it in the retry set.
  def consume(queue)
    work = Sidekiq::BasicFetch.new(queues: [queue], strict: true).retrieve_work
    job = JSON.parse(work.job)
    Sidekiq::JobRetry.new.local(Probe.new, work.job, queue) { Probe.new.perform(*job['args']) }
  rescue Sidekiq::JobRetry::Skip
    job['jid']
  end

  # Makes every scheduled job and retry due, and has Sidekiq's poller enqueue them.
  def poll
    entries = Sidekiq::ScheduledSet.new.to_a + Sidekiq::RetrySet.new.to_a
    entries.each { |entry| entry.reschedule(Time.now - 1) }
    Sidekiq::Scheduled::Enq.new.enqueue_jobs
    entries.map(&:jid)
  end

  # What Sidekiq's API shows of a queue, oldest job first. `since` is when its latency began.
  def show(name)
    queue = Sidekiq::Queue.new(name)
    latency = queue.latency
    jobs = queue.map { |job| { class: job.klass, jid: job.jid, args: job.args.inspect, tags: job.tags } }
    { queues: Sidekiq::Queue.all.map(&:name), latency:, since: Time.now.to_f - latency, jobs: jobs.reverse }
  end
end

puts JSON.generate(App.public_send(*ARGV))
