# frozen_string_literal: true

require_relative 'active_job_support'

class EventsTest < FleetTest
  def setup
    super
    @events = []
    @subscriber = ActiveSupport::Notifications.subscribe(/\.jobgate\z/) do |name, *, payload|
      @events << [name, payload]
    end
  end

  def teardown
    ActiveSupport::Notifications.unsubscribe(@subscriber)
    super
  end

  def test_a_job_is_parked_by_either_layer_and_resumed
    ids = [Polite.perform_async('a'), Polite.perform_async('a'), push_raw('Polite', 'a')]
    work { work { flunk 'it ran over the limit' } }
    assert_equal(ids.drop(1).map { |jid| { worker: 'Polite', jid:, queue: 'default', key: 'a' } }, seen('parked'))
    drain(Polite)
    assert_equal(ids.drop(1), seen('resumed').map { _1[:jid] })
    assert_operator seen('resumed').first[:parked_for], :>, 0
  end

  def test_a_job_is_dropped_or_is_a_duplicate
    job_class(:Only, unique: true)
    survivor, = Array.new(2) { Only.perform_async }
    Jobgate.drop_new_jobs(Only)
    Only.perform_async(1)
    assert_equal([[survivor], ['Only']], [seen('duplicate').map { _1[:survivor] }, seen('dropped').map { _1[:worker] }])
    refute_nil seen('dropped').first[:jid]
  end

  def test_a_job_backs_off_until_it_is_set_aside
    jid = job_class(:Stubborn, key: '{0}', max_back_offs: 1).perform_async('a')
    2.times { work { Jobgate.lease.back_off(0.01) } }
    assert_equal({ worker: 'Stubborn', jid:, queue: 'default', key: 'a', wait: 0.01 }, seen('backed_off').first)
    assert_equal({ worker: 'Stubborn', jid:, key: 'a', reason: 'back_offs_used' },
                 wait_until('the event') { seen('set_aside').first })
  end

  def test_a_subscriber_that_raises_does_not_fail_the_enqueue
    ActiveSupport::Notifications.subscribed(->(*) { raise Flaky }, 'parked.jobgate') do
      assert Array.new(2) { Single.perform_async }.all?
    end
    assert_equal [1, 1, 0], counts(Single)
  end

  def test_sidekiqs_log_says_that_a_job_was_parked_and_warns_of_the_reaper_of_unique_jobs
    File.write("#{@folder}/unique.rb", 'SidekiqUniqueJobs = Struct.new(:config).new(Struct.new(:reaper).new(:ruby))')
    sidekiq(env: { 'RUBYOPT' => "-r#{@folder}/unique.rb" })
    Jobgate.scope(Single).pause
    jid = push_raw('Single')
    wait_until('the line') do
      File.read("#{@folder}/processes.log").include?("jobgate: parked worker=Single jid=#{jid}")
    end
    assert_includes File.read("#{@folder}/processes.log"), 'sidekiq-unique-jobs will reap the locks of parked jobs'
  end

  def test_middleware_gets_enqueued_at_in_the_unit_of_its_sidekiq
    Single.perform_async
    time = work { |job| job['enqueued_at'] }
    assert_instance_of Sidekiq::VERSION >= '8' ? Integer : Float, time
    assert_in_delta Time.now.to_f, Sidekiq::VERSION >= '8' ? time / 1000.0 : time, 60
  end

  private

  def seen(event) = @events.filter_map { |name, payload| payload if name == "#{event}.jobgate" }
end
