# frozen_string_literal: true

# Sets one Flipper feature in the Redis at REDIS_URL: flags.rb METHOD FEATURE [PERCENTAGE]

require 'flipper'
require 'redis'

# Debian packages Flipper without the flipper-redis gem, so this writes that gem's layout: a set
# of the features' names, and for each feature a hash of its gates.
class RedisLayout
  include Flipper::Adapter

  REDIS = Redis.new(url: ENV.fetch('REDIS_URL'))

  def name = :redis_layout
  def add(feature) = REDIS.sadd?('flipper_features', feature.key)
  def clear(feature) = REDIS.del(feature.key)

  def remove(feature)
    REDIS.srem?('flipper_features', feature.key)
    clear(feature)
  end

  def enable(feature, gate, thing) = REDIS.hset(feature.key, gate.key, thing.value.to_s)
  def disable(feature, gate, thing) = gate.data_type == :boolean ? clear(feature) : enable(feature, gate, thing)
end

method, feature, *percentage = ARGV
Flipper.new(RedisLayout.new).public_send(method, feature, *percentage.map { |text| Float(text) })
