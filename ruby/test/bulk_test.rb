# frozen_string_literal: true

require_relative 'support'

class BulkTest < FleetTest
  def test_every_job_of_every_slice_is_taken_or_named
    job_class(:Sliced, limit: 0, max_backlog: 5)
    error = assert_raises(Jobgate::BacklogFull) { Sliced.perform_bulk(Array.new(30) { [_1] }, batch_size: 10) }
    assert_equal([*5...30], error.jobs.map { |job| job['args'].first })
    assert_equal [5, 0, 0], counts(Sliced)
  end

  def test_one_refused_job_does_not_stop_the_later_slices
    error = assert_raises(Jobgate::KeyFailed) do
      Polite.set(queue: 'default').perform_bulk([[nil], ['a'], ['b'], [nil]], batch_size: 1)
    end
    assert_equal [2, [0, 2, 0]], [error.jobs.size, counts(Polite)]
  end

  def test_push_bulk_names_every_job_too
    job_class(:Pushed, limit: 0, max_backlog: 5)
    error = assert_raises(Jobgate::BacklogFull) do
      Sidekiq::Client.push_bulk('class' => Pushed, 'args' => Array.new(1010) { [_1] })
    end
    assert_equal 1005, error.jobs.size
  end

  def test_a_single_push_within_a_bulk_raises_at_once
    key = lambda do |name|
      assert_raises(Jobgate::KeyFailed) { Polite.perform_async(nil) }
      name
    end
    assert_equal 1, job_class(:Nesting, key:).perform_bulk([['a']]).size
  end
end
