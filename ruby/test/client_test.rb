# frozen_string_literal: true

require_relative 'support'

class ClientTest < FleetTest
  def test_a_parked_job_has_its_id_and_waits_outside_the_queue
    ids = Array.new(3) { Single.perform_async }
    assert_equal 3, ids.grep(/\A\h{24}\z/).uniq.size
    assert_equal [2, 1, 0], counts(Single)
    3.times { work { |job| assert_empty queued, "a second job is queued beside #{job['jid']}" } }
    wait_for_counts Single, 0, 0, 0
  end

  def test_a_bulk_keeps_its_order
    ids = Single.perform_bulk(Array.new(50) { |number| [number] })
    assert_equal [49, 1, 0], counts(Single)
    50.times { work }
    assert_equal ids, Board[:ended]
  end

  def test_a_scheduled_job_is_limited_when_it_is_due
    first = Single.perform_async
    later = Single.perform_in(600)
    assert_equal [later], Sidekiq::ScheduledSet.new.map(&:jid)
    work do
      make_due('schedule')
      work { flunk 'it ran over the limit' }
    end
    work
    assert_equal [later], Board[:ended], "after #{first}"
  end

  def test_a_due_job_that_the_gate_would_refuse_is_not_lost
    id = Tenant.perform_in(600, nil, {})
    make_due('schedule')
    assert_equal([[id, nil]], queued.map { |job| job.values_at('jid', 'jobgate') })
  end

  def test_every_field_survives_parking_by_either_layer
    fields = { 'args' => [nil, 10**30, 0.1, 'é😀', {}, []], 'tags' => ['a'], 'retry' => 7, 'trace' => { 'id' => 2**70 } }
    Jobgate.scope(Single).pause
    Sidekiq::Client.push(fields.merge('class' => Single))
    push_raw('Single', **fields.transform_keys(&:to_sym))
    work { flunk 'it ran while paused' }
    Jobgate.scope(Single).unpause
    assert_equal [fields] * 2, Array.new(2) { work { |job| job.slice(*fields.keys) } }
  end

  def test_a_job_without_a_retry_field_keeps_its_class_setting
    job_class(:Once, limit: 0).sidekiq_options(retry: false)
    push_raw('Once', retry: nil, queue: nil)
    work { flunk 'it ran while paused' }
    Jobgate.scope(Once).override_limit(1)
    assert_equal [false, 'default'], fetch.values_at('retry', 'queue')
  end

  def test_a_full_backlog_hands_back_only_the_jobs_that_it_refused
    job_class(:Capped, limit: 1, max_backlog: 1)
    error = assert_raises(Jobgate::BacklogFull) { Capped.perform_bulk([[1], [2], [3]]) }
    assert_equal([[3]], error.jobs.map { |job| job['args'] })
    assert_equal [1, 1, 0], counts(Capped)
  end

  def test_a_discarded_job_has_no_id
    job_class(:Lossy, limit: 1, overflow: :discard)
    refute_nil Lossy.perform_async
    assert_nil Lossy.perform_async
  end

  def test_perform_inline_runs_within_the_limit_and_parks_over_it
    assert Single.perform_inline
    Single.perform_async
    assert_nil Single.perform_inline
    assert_equal [1, 1, 0], counts(Single)
  end

  def test_a_job_for_another_redis_goes_there
    pool = Sidekiq::RedisConnection.create(url: "#{QUEUE.url}/3")
    # The gate starts inside the block.
    Sidekiq::Client.via(pool) { 2.times { Single.perform_async } }
    assert_equal(2, pool.with { |redis| redis.call('LLEN', 'queue:default') })
    assert_equal [0, 0, 0], counts(Single)
  end
end
