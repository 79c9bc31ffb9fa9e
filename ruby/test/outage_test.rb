# frozen_string_literal: true

require_relative 'support'

class OutageTest < FleetTest
  def test_a_wait_leaves_other_threads_running_and_an_interrupt_loses_no_job
    id = Single.perform_async
    job = fetch
    STATE.frozen do
      consumer = Thread.new { work(job) }.tap { |thread| thread.report_on_exception = false }
      wait_until('the consumer waits') { consumer.backtrace.first&.include?('wait_readable') }
      consumer.raise(Sidekiq::Shutdown)
      assert_raises(Sidekiq::Shutdown) { consumer.join(5) }
    end
    # Sidekiq has queued the job again, and the gate returns it to its lane. Only one copy may run.
    work(fetch)
    work(job)
    assert_equal [id], Board[:started]
  end

  def test_a_producer_that_cannot_reach_the_state_redis_pushes_to_the_queue
    pid = start(*ruby(<<~RUBY), 'JOBGATE_URL' => TestRedis.new.tap(&:stop).url)
      require "#{__dir__}/jobs"
      Jobgate.configure { |gate| gate.url, gate.patience = ENV['JOBGATE_URL'], 0 }
      exit Array.new(2) { Single.perform_async }.all? && Plain.perform_inline
    RUBY
    assert_predicate stop(pid, 0), :success?
    assert_equal 2, queued.size
  end

  def test_quiet_returns_a_held_job_to_its_queue
    redis = TestRedis.new
    @url = redis.url
    pid = sidekiq
    redis.stop
    id = push_raw('Single')
    wait_until('the job is fetched') { queued.empty? }
    Process.kill(:TSTP, pid)
    wait_until('the job is back') { queued.map { |job| job['jid'] } == [id] }
    assert_empty Board[:started]
  end
end
